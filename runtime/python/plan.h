/* A plan as qcc/jit/plan.py writes it, and the state of one call that follows it. */
#ifndef QCC_PLAN_H
#define QCC_PLAN_H

#include "views.h"

enum { MAX_VALUES = 96, MAX_SLOTS = 64, MAX_REGISTERS = 512 };

enum opcode {
    /* values: the arguments by position, those by name, then what these steps add */
    KEYWORD, HOLD, UNPACK, SAME,
    /* GATHER collects values for a Python function. ASK calls one now, and TELL after the kernel has run. */
    GATHER, ASK, TELL,
    /* descriptors */
    TENSOR, REAL, INTEGER, ELEMENT, CELL, RESIZE,
    /* registers: each of these steps but EXPECT sets the next one */
    CONSTANT, SHAPE, SCALAR, ADD, SUB, MUL, FLOORDIV, MOD, MIN, MAX, EXPECT,
    /* results */
    APART, GIVEN, ALLOCATE,
};

typedef struct step {
    int64_t opcode;
    union {
        struct { int64_t value; object *expected; } match;
        struct { int64_t value, length; } unpack;
        struct { int64_t value, slot; array_kind kind; int64_t rank, star, unit_axis, is_output; } tensor;
        struct { int64_t value, slot; object *type; int64_t may_flush, lowest, highest; } number;
        struct { int64_t slot, bits; } cell;
        struct { int64_t slot, axis, length; } axis;
        struct { int64_t slot, log_item_bytes, is_signed; } scalar;
        struct { int64_t left, right; } operands;
        struct {
            int64_t slot;
            array_kind kind;
            int64_t rank, star;
            object *small, *large;
            int64_t large_items;
        } result;
    };
} step;

typedef struct plan {
    qcc_entry entry;
    const qcc_context *context;
    void **kept;
    int64_t positional, named, length;
    step steps[];
} plan;

/* A step's `star` is the first slot that has the same `*T`, or NO_AXIS. */
typedef struct leading_axes {
    int64_t count, shape[MAX_AXES];
} leading_axes;

typedef struct frame {
    int values_used, registers_used, results_used, spans_used, outputs_used, gathered_used;
    object *values[MAX_VALUES], *keywords[MAX_VALUES], *results[MAX_SLOTS], *gathered[MAX_SLOTS], *to_tell;
    int64_t registers[MAX_REGISTERS], cells[MAX_SLOTS];
    span spans[MAX_SLOTS];
    int outputs[MAX_SLOTS]; /* positions in `spans` */
    qcc_tensor tensors[MAX_SLOTS];
    leading_axes leading[MAX_SLOTS];
} frame;

#endif
