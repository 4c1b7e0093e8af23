/* A first call waits for the runtime's build. These passes take a ninth of gcc's time, and find nothing here. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-pta", "no-ipa-modref", "no-ipa-pure-const", "no-dse", "no-tree-dse")
#pragma GCC optimize("no-tree-sink", "no-tree-ccp", "no-tree-bit-ccp", "no-tree-slsr", "no-tree-reassoc")
#endif
