/* Living beside an OpenMP runtime, such as torch's.

   Its workers spin for milliseconds after each of its loops, on the cores that ours would need. So while they
   spin they are given the tasks, and once they sleep they are left alone. A worker's own CPU clock tells which. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "openmp.h"
#include "qcc_runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum {
    SEARCH_NANOSECONDS = 50000000, /* between looks for a runtime, which may be loaded at any time */
    SETTLE_NANOSECONDS = 30000000, /* outlasts the spinning that meeting a team causes */
};

static struct {
    void (*parallel)(void (*run)(void *), void *closure, unsigned threads, unsigned flags);
    int (*team_size)(void), (*member_number)(void), (*dismiss)(int kind);
    int is_found, is_unsafe;
    int64_t next_search;
} openmp;

/* Each calling thread has a team of its own. */
static _Thread_local struct team {
    int size, has_clock;
    clockid_t clock; /* of its first worker */
    int64_t last_reading, settled;
} own_team;

/* In a forked child, a team that the parent had would wait for ever for its workers. */
static int may_be_forked(void) {
    enum { FORKED_WITHOUT_EXEC = 0x40 };
    char line[512];
    unsigned flags;
    FILE *file = fopen("/proc/self/stat", "re");
    if (!file) return 1;
    char *rest = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    int is_read = rest && sscanf(rest, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1;
    return !is_read || !flags || flags & FORKED_WITHOUT_EXEC;
}

/* The team may exist only because it was met here, and then it must not hang the child's own loops. */
static void dismiss_team(void) {
    enum { SOFT_PAUSE = 1 };
    if (own_team.has_clock) openmp.dismiss(SOFT_PAUSE);
    own_team = (struct team){0};
}

static void forget_openmp(void) { openmp.is_unsafe = 1; }

static int look_up(void *function, const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

static int has_openmp(void) {
    if (!openmp.is_found && qcc_clock(CLOCK_MONOTONIC) >= openmp.next_search) {
        openmp.next_search = qcc_clock(CLOCK_MONOTONIC) + SEARCH_NANOSECONDS;
        openmp.is_found = look_up(&openmp.parallel, "GOMP_parallel") &&
                          look_up(&openmp.team_size, "omp_get_max_threads") &&
                          look_up(&openmp.member_number, "omp_get_thread_num") &&
                          look_up(&openmp.dismiss, "omp_pause_resource_all");
        if (openmp.is_found)
            openmp.is_unsafe = may_be_forked() || pthread_atfork(dismiss_team, NULL, forget_openmp);
    }
    return openmp.is_found && !openmp.is_unsafe;
}

static void tell_clock(void *closure) {
    struct team *team = closure;
    if (openmp.member_number() == 1) team->has_clock = !pthread_getcpuclockid(pthread_self(), &team->clock);
}

static void meet_team(struct team *team, int size) {
    *team = (struct team){.size = size};
    if (size > 1 && size <= qcc_usable_cpus()) openmp.parallel(tell_clock, team, (unsigned)size, 0);
    team->settled = qcc_clock(CLOCK_MONOTONIC) + SETTLE_NANOSECONDS;
}

static int is_spinning(struct team *team) {
    int64_t reading = qcc_clock(team->clock), has_run = reading != team->last_reading;
    team->last_reading = reading;
    if (reading < 0) *team = (struct team){0}; /* the worker has ended */
    return reading >= 0 && has_run && qcc_clock(team->clock) > reading;
}

int64_t qcc_spinning_guests(void) {
    if (!has_openmp()) return 0;
    struct team *team = &own_team;
    if (team->size != openmp.team_size()) meet_team(team, openmp.team_size());
    int is_watched = team->has_clock && qcc_clock(CLOCK_MONOTONIC) >= team->settled;
    return is_watched && is_spinning(team) ? team->size - 1 : 0;
}

static void run_member(void *closure) { (*(qcc_member *)closure)(openmp.member_number()); }

/* Always the whole team: a smaller one would end the other workers. */
void qcc_run_with_guests(qcc_member member) { openmp.parallel(run_member, &member, (unsigned)own_team.size, 0); }
