/* The CPU quotas of control groups. */
#include "files.h"

#include <string.h>

static int64_t within_group(const char *folder, int64_t cpus) {
    long long quota = 0, period = 0;
    scan_file(folder, "cpu.max", "%lld %lld", &quota, &period);
    scan_file(folder, "cpu.cfs_quota_us", "%lld", &quota);
    scan_file(folder, "cpu.cfs_period_us", "%lld", &period);
    if (quota <= 0 || period <= 0) return cpus;
    int64_t allowed = (quota - 1) / period + 1;
    return allowed < cpus ? allowed : cpus;
}

/* A group is also held to its ancestors' quotas. In a container the top one may be all that is mounted. */
static int64_t within_ancestors(const char *mount, char *group, int64_t cpus) {
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char folder[PATH_BYTES];
        *end = '\0';
        if (snprintf(folder, sizeof folder, "%s%s", mount, group) < PATH_BYTES)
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

/* `visible`, lowered to the quota of the process's groups. */
static int64_t cpus_within_quota(int64_t visible) {
    FILE *groups = open_in("/proc/self", "cgroup");
    char line[PATH_BYTES];
    if (!groups) return visible;
    while (fgets(line, sizeof line, groups)) { /* id:controllers:group */
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        group[strcspn(group, "\n")] = '\0';
        if (!*controllers)
            visible = within_ancestors("/sys/fs/cgroup", group, visible);
        else if (names_cpu(controllers))
            visible = within_ancestors("/sys/fs/cgroup/cpu", group, visible);
    }
    fclose(groups);
    return visible;
}
