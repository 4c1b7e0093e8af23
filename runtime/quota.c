/* How many CPUs this process may keep busy. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "affinity.h"
#include "qcc_runtime.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PATH_BYTES = 4096 };

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_BYTES];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_BYTES ? fopen(path, "re") : NULL;
}

/* Reads up to two numbers. What the file does not give stays as it was. */
static void read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    FILE *file = open_in(folder, name);
    if (!file) return;
    if (fscanf(file, "%lld", first) == 1 && second && fscanf(file, "%lld", second) != 1) *second = 0;
    fclose(file);
}

static int64_t within_group(const char *folder, int64_t cpus) {
    long long quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period);
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    if (quota <= 0 || period <= 0) return cpus;
    int64_t allowed = (quota - 1) / period + 1;
    return allowed < cpus ? allowed : cpus;
}

/* A group is also held to its ancestors' quotas. In a container the top one may be all that is mounted. */
static int64_t within_ancestors(const char *root, const char *mount, char *group, int64_t cpus) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char folder[PATH_BYTES];
        *end = '\0';
        if (snprintf(folder, sizeof folder, "%s%s%s", root, mount, group) < PATH_BYTES)
            cpus = within_group(folder, cpus);
    }
    return cpus;
}

static int names_cpu(char *controllers) {
    char *rest;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest))
        if (!strcmp(name, "cpu")) return 1;
    return 0;
}

int64_t qcc_cpus_within_quota(const char *root, int64_t visible) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    char line[PATH_BYTES];
    if (!groups) return visible;
    while (fgets(line, sizeof line, groups)) { /* id:controllers:group */
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        group[strcspn(group, "\n")] = '\0';
        if (!*controllers)
            visible = within_ancestors(root, "/sys/fs/cgroup", group, visible);
        else if (names_cpu(controllers))
            visible = within_ancestors(root, "/sys/fs/cgroup/cpu", group, visible);
    }
    fclose(groups);
    return visible;
}

int64_t qcc_usable_cpus(void) {
    int64_t visible = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (find_usable_cpus(&allowed)) visible = CPU_COUNT(&allowed);
#endif
    return qcc_cpus_within_quota("", visible > 1 ? visible : 1);
}
