/* Stops a build for a newer CPU than its target's, which a wrapper may ask for after qcc's own flags.
   No target has these features, and any newer CPU has. So does every Mac. */
#if !defined(__APPLE__) && (defined(__LAHF_SAHF__) || defined(__ARM_FEATURE_FP16_SCALAR_ARITHMETIC))
#error "qcc's libraries must run on every CPU of their target: remove -march or -mcpu"
#endif
