/* Scenarios with signals and `fork`. They come after portable.c. */
#include <sys/wait.h>

static void meet_and_check_signals(void *closure, int64_t task, int64_t worker) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    CHECK(sigismember(&blocked, SIGINT) == (worker != 0) && !sigismember(&blocked, SIGILL));
    meet(closure, task, worker);
}

SCENARIO(workers_get_no_signal_but_their_faults) {
    atomic_int absent = 3;
    qcc_parallel_for(NULL, meet_and_check_signals, &absent, 3, 3);
}

SCENARIO(fork_at_any_moment) {
    pthread_t caller;
    CHECK(!pthread_create(&caller, NULL, many_jobs, NULL));
    for (int round = 0; round < 30; round++) {
        int status;
        if (!fork()) {
            alarm(30);
            meeting(3);
            _Exit(0);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    pthread_join(caller, NULL);
}
