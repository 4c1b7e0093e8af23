/* Cores and caches, as /sys describes them. */
#include "files.h"

#include <sched.h>

/* Adds a list such as "0-3,8" to `cpus`. */
static void read_cpu_list(const char *folder, const char *name, cpu_set_t *cpus) {
    FILE *file = open_in(folder, name);
    if (!file) return;
    for (unsigned first, last; fscanf(file, "%u", &first) == 1; getc(file)) {
        if (fscanf(file, "-%u", &last) != 1) last = first;
        for (unsigned cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) CPU_SET(cpu, cpus);
    }
    fclose(file);
}

/* Counts the CPUs of a list that has `cpu` in it. */
static int count_listed_with(int cpu, const char *folder, const char *name, cpu_set_t *cpus) {
    CPU_ZERO(cpus);
    CPU_SET(cpu, cpus);
    read_cpu_list(folder, name, cpus);
    return CPU_COUNT(cpus);
}

static void read_caches(int cpu, topology *found) {
    for (int index = 0, level; index < 4; index++) {
        char folder[PATH_BYTES], kind = 'I';
        long long kibibytes = 0;
        cpu_set_t sharers;
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/cache/index%d", cpu, index);
        if (scan_file(folder, "level", "%d", &level) != 1 || level > 2) continue;
        scan_file(folder, "type", "%c", &kind);
        scan_file(folder, "size", "%lld", &kibibytes);
        int64_t cores = count_listed_with(cpu, folder, "shared_cpu_list", &sharers) / found->threads_per_core;
        if (kind != 'I') *(level == 1 ? &found->l1_bytes : &found->l2_bytes) = kibibytes * 1024 / (cores ? cores : 1);
    }
}

/* Intel's efficiency cores have lists of their own. Elsewhere each core has a capacity: a little one's is
   under two thirds of the greatest, and a middle one's is above. */
static void read_topology_of(cpu_set_t unseen, topology *found) {
    short capacities[CPU_SETSIZE];
    int cores = 0, greatest = -1, fastest_cpu = 0;
    cpu_set_t efficient, siblings;
    CPU_ZERO(&efficient);
    read_cpu_list("/sys/devices/cpu_atom", "cpus", &efficient);
    read_cpu_list("/sys/devices/cpu_lowpower", "cpus", &efficient);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &unseen)) continue;
        char folder[PATH_BYTES];
        short capacity = 0;
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d", cpu);
        if (!CPU_ISSET(cpu, &efficient) && scan_file(folder, "cpu_capacity", "%hd", &capacity) != 1) capacity = 1024;
        int threads = count_listed_with(cpu, folder, "topology/thread_siblings_list", &siblings);
        CPU_AND(&siblings, &siblings, &unseen);
        CPU_XOR(&unseen, &unseen, &siblings);
        capacities[cores++] = capacity;
        if (capacity > greatest) greatest = capacity, fastest_cpu = cpu, found->threads_per_core = threads;
    }
    for (int core = 0; core < cores; core++) found->cores += 3 * capacities[core] >= 2 * greatest;
    if (cores) read_caches(fastest_cpu, found);
}
