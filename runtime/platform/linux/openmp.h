/* Living beside an OpenMP runtime, such as torch's.

   Its workers spin for milliseconds after each of its loops, on the cores that ours would need. So while they
   spin they are given the tasks, and once they sleep they are left alone. A worker's CPU clock tells which.
   QCC_BORROW_OPENMP=0 turns this off. Only the thread that holds the pool calls it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SEARCH_NANOSECONDS = 50000000, /* between looks for a runtime, which may be loaded at any time */
    SETTLE_NANOSECONDS = 30000000, /* outlasts the spinning that meeting a team causes */
    RETRY_NANOSECONDS = 200000000, /* for a team that had too few CPUs, since affinity may change */
    TRUST_NANOSECONDS = 200000,    /* a worker that was seen spinning goes on for at least this long */
};

static struct {
    void (*parallel)(void (*run)(void *), void *closure, unsigned threads, unsigned flags);
    int (*team_size)(void), (*member_number)(void), (*dismiss)(int kind);
    int is_found, is_off_limits;
    int64_t next_search;
} openmp;

/* Each calling thread has a team of its own. */
static _Thread_local struct team {
    int size, has_clock;
    clockid_t clock; /* of its first worker */
    int64_t last_reading, settled, spins_until;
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

static void forget_openmp(void) { openmp.is_off_limits = 1; }

static int is_switched_off(void) {
    const char *setting = getenv("QCC_BORROW_OPENMP");
    return setting && !strcmp(setting, "0");
}

static int has_openmp(void) {
    if (!openmp.is_found && read_clock() >= openmp.next_search) {
        openmp.next_search = read_clock() + SEARCH_NANOSECONDS;
        openmp.is_found = look_up(&openmp.parallel, "GOMP_parallel") &&
                          look_up(&openmp.team_size, "omp_get_max_threads") &&
                          look_up(&openmp.member_number, "omp_get_thread_num") &&
                          look_up(&openmp.dismiss, "omp_pause_resource_all");
        if (openmp.is_found)
            openmp.is_off_limits =
                is_switched_off() || may_be_forked() || pthread_atfork(dismiss_team, NULL, forget_openmp);
    }
    return openmp.is_found && !openmp.is_off_limits;
}

static void tell_clock(void *closure) {
    struct team *team = closure;
    if (openmp.member_number() == 1) team->has_clock = !pthread_getcpuclockid(pthread_self(), &team->clock);
}

static void meet_team(struct team *team, int size) {
    *team = (struct team){.size = size};
    if (size > 1 && size <= count_usable_cpus() && !openmp_would_bind_caller())
        openmp.parallel(tell_clock, team, (unsigned)size, 0);
    team->settled = read_clock() + SETTLE_NANOSECONDS;
}

static int is_spinning(struct team *team) {
    int64_t reading = read_posix_clock(team->clock), has_run = reading != team->last_reading;
    team->last_reading = reading;
    if (reading < 0) *team = (struct team){0}; /* the worker has ended */
    return reading >= 0 && has_run && read_posix_clock(team->clock) > reading;
}

static int64_t spinning_guests(void) {
    if (!has_openmp()) return 0;
    struct team *team = &own_team;
    int64_t now = read_clock();
    int is_due = team->size > 1 && !team->has_clock && now >= team->settled + RETRY_NANOSECONDS;
    if (team->size != openmp.team_size() || is_due) meet_team(team, openmp.team_size());
    if (now >= team->spins_until && team->has_clock && now >= team->settled && is_spinning(team))
        team->spins_until = now + TRUST_NANOSECONDS;
    return now < team->spins_until ? team->size - 1 : 0;
}

static void run_member(void *closure) { (*(void (**)(int64_t))closure)(openmp.member_number()); }

/* The whole team takes part, since a smaller one would end the other workers. */
static void run_with_guests(void (*member)(int64_t)) {
    openmp.parallel(run_member, &member, (unsigned)own_team.size, 0);
}
