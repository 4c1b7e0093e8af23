/* From plain pointers and sizes to a kernel's entry, on the best target that this CPU runs.
   It comes after context.c, in one file. */
#include "../platform/platform.h"
#include "../qcc_runtime.h"
#include "call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const qcc_call_target *chosen_target;
static topology own_machine;
static _Thread_local char last_message[512];

static void look_at_machine(void) {
    own_machine = usable_machine();
    for (const qcc_call_target *target = qcc_call_targets(); target->name && !chosen_target; target++) {
        const char *const *feature = target->features;
        while (*feature && qcc_cpu_has(*feature)) feature++;
        if (!*feature) chosen_target = target;
    }
}

const qcc_call_target *qcc_call_chosen_target(void) {
    run_once(look_at_machine);
    return chosen_target;
}

const char *qcc_call_last_error(void) { return last_message; }

static int report(int status, const qcc_call_function *function, const char *subject, const char *fault) {
    snprintf(last_message, sizeof last_message, "%s: %s%s%s", function->name, subject, *fault ? " " : "", fault);
    return status;
}

int qcc_call_refuse(const qcc_call_function *function, const char *name, const char *fault) {
    return report(QCC_CALL_BAD_ARGUMENT, function, name, fault);
}

static int report_no_memory(const qcc_call_function *function) {
    return report(QCC_CALL_OUT_OF_MEMORY, function, "there is not enough memory", "");
}

static int make_context(const qcc_call_function *function, const qcc_call_options *options, int is_prepare,
                        qcc_context *context) {
    enum { MOST_THREADS = 4096 };
    if (!qcc_call_chosen_target())
        return report(QCC_CALL_UNSUPPORTED_CPU, function, "this CPU runs none of the library's targets", "");
    int64_t threads = options ? options->threads : 0;
    if (threads < 0 || threads > MOST_THREADS) return qcc_call_refuse(function, "threads", "must be from 0 to 4096");
    *context = context_for(&own_machine, threads, is_prepare);
    if (options && options->parallel_for) context->parallel_for = options->parallel_for, context->user = options->user;
    return QCC_CALL_OK;
}

/* One argument during a call. One that this entry does not read has no bytes. */
typedef struct argument_room {
    int64_t bytes;
    _Bool is_left_out;
    void *substitute; /* allocated to stand in for it */
} argument_room;

static int lay_out(const qcc_call_function *function, int slot, qcc_tensor *tensor, argument_room *room) {
    static int64_t nothing;
    const qcc_call_parameter *parameter = &function->parameters[slot];
    int64_t items = 1, per_byte = parameter->bits < 8 ? 8 / parameter->bits : 1;
    _Bool overflows = 0, is_empty = 0;
    for (int axis = parameter->rank - 1; axis >= 0; axis--) {
        int64_t size = tensor->shape[axis];
        if (size < 0) return qcc_call_refuse(function, parameter->name, "would have a negative size");
        if (axis == parameter->rank - 1) size = size / per_byte + (size % per_byte != 0);
        tensor->stride[axis] = items;
        overflows |= __builtin_mul_overflow(items, size, &items);
        is_empty |= !size;
    }
    overflows |= __builtin_mul_overflow(items, (parameter->bits + 7) / 8, &room->bytes);
    if (overflows && !is_empty) return qcc_call_refuse(function, parameter->name, "is larger than any memory");
    room->is_left_out = parameter->is_optional && !tensor->data;
    if (!tensor->data && !is_empty && !room->is_left_out) return qcc_call_refuse(function, parameter->name, "is NULL");
    if (is_empty) tensor->data = &nothing;
    return QCC_CALL_OK;
}

/* The slot of another argument that is an output and shares a byte with this one, or -1. */
static int overlapping_output(const qcc_call_function *function, const qcc_tensor *arguments,
                              const argument_room *rooms, int slot) {
    uintptr_t start = (uintptr_t)arguments[slot].data, bytes = (uintptr_t)rooms[slot].bytes;
    for (int other = 0; other < function->count && bytes; other++) {
        uintptr_t other_start = (uintptr_t)arguments[other].data, other_bytes = (uintptr_t)rooms[other].bytes;
        if (other == slot || !function->parameters[other].is_output || !other_bytes) continue;
        if (start - other_start < other_bytes || other_start - start < bytes) return other;
    }
    return -1;
}

/* Writes out a default, or copies an input that an output would overwrite. */
static int substitute(const qcc_call_function *function, int slot, qcc_tensor *tensor, argument_room *room) {
    size_t bytes = (size_t)room->bytes, words = bytes / 8 + 1;
    uint64_t *memory = room->substitute = qcc_allocate_scratch(NULL, words * 8);
    if (!memory) return report_no_memory(function);
    if (room->is_left_out)
        for (size_t i = 0; i < words; i++) memory[i] = function->parameters[slot].filler;
    else
        memcpy(memory, tensor->data, bytes);
    tensor->data = memory;
    return QCC_CALL_OK;
}

static int enter_kernel(const qcc_call_function *function, const qcc_context *context, qcc_tensor *arguments,
                        argument_room *rooms, void **kept, _Bool is_prepare) {
    const qcc_call_kernels *kernels = &chosen_target->functions[function->number];
    _Bool is_bare = !is_prepare && kernels->bare.run;
    int status;
    for (int slot = 0; slot < function->count; slot++) {
        if (function->parameters[slot].is_bound != is_prepare) continue;
        if ((status = lay_out(function, slot, &arguments[slot], &rooms[slot]))) return status;
        if (function->parameters[slot].is_optional && !rooms[slot].is_left_out) is_bare = 0;
    }
    for (int slot = 0; slot < function->count; slot++) {
        if (rooms[slot].is_left_out ? is_bare : overlapping_output(function, arguments, rooms, slot) < 0) continue;
        if (function->parameters[slot].is_output)
            return qcc_call_refuse(function, function->parameters[slot].name, "overlaps another output");
        if ((status = substitute(function, slot, &arguments[slot], &rooms[slot]))) return status;
    }
    const qcc_call_kernel *kernel = is_bare ? &kernels->bare : &kernels->full;
    status = (is_prepare ? kernel->prepare : kernel->run)(context, arguments, kept);
    if (status == QCC_OUT_OF_MEMORY) return report_no_memory(function);
    if (status == QCC_OK) return QCC_CALL_OK;
    return report(kernel->failures[status - 1].status, function, kernel->failures[status - 1].message, "");
}

static int call_entry(const qcc_call_function *function, const qcc_context *context, qcc_tensor *arguments,
                      void **kept, _Bool is_prepare) {
    argument_room rooms[function->count + 1];
    memset(rooms, 0, sizeof rooms);
    int status = enter_kernel(function, context, arguments, rooms, kept, is_prepare);
    for (int slot = 0; slot < function->count; slot++)
        if (rooms[slot].substitute) qcc_release(NULL, rooms[slot].substitute);
    return status;
}

int qcc_call_run(const qcc_call_function *function, qcc_tensor *arguments, void **kept,
                 const qcc_call_options *options) {
    qcc_context context;
    int status = make_context(function, options, 0, &context);
    return status ? status : call_entry(function, &context, arguments, kept, 0);
}

void *qcc_call_prepare(const qcc_call_function *function, qcc_tensor *arguments, const void *handle, size_t bytes,
                       const qcc_call_options *options, int *status) {
    qcc_context context;
    if ((*status = make_context(function, options, 1, &context))) return NULL;
    int slots = chosen_target->functions[function->number].full.kept_slots;
    qcc_call_binding *made = calloc(1, bytes + (size_t)slots * sizeof(void *));
    if (!made) return *status = report_no_memory(function), NULL;
    memcpy(made, handle, bytes);
    *made = (qcc_call_binding){(void **)(void *)((char *)made + bytes), slots};
    if (!(*status = call_entry(function, &context, arguments, made->kept, 1))) return made;
    qcc_call_release(made);
    return NULL;
}

void qcc_call_release(void *handle) {
    qcc_call_binding *binding = handle;
    for (int slot = 0; binding && slot < binding->kept_slots; slot++) qcc_release(NULL, binding->kept[slot]);
    free(binding);
}
