/* Prints the default threads, and the sizes of L1 and L2 in KiB. It comes after the other scenarios. */
SCENARIO(describe) {
    qcc_context context;
    qcc_context_init(&context, 0, 0);
    printf("%d %d %d", (int)context.threads, (int)(context.l1_bytes >> 10), (int)(context.l2_bytes >> 10));
}
