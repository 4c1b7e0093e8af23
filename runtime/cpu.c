/* What this CPU can run. */
#include "platform/features.h"
#include "qcc_runtime.h"

#include <string.h>

int qcc_cpu_has(const char *feature) {
    for (size_t i = 0; i < sizeof cpu_features / sizeof *cpu_features; i++)
        if (!strcmp(cpu_features[i].name, feature)) return is_usable(&cpu_features[i]);
    return 0;
}
