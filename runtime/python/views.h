/* Arrays as descriptors. These are the rules of qcc/jit/layout.py, for the cases that need no copy. */
#ifndef QCC_VIEWS_H
#define QCC_VIEWS_H

#include "../qcc_abi.h"
#include "objects.h"

enum { MAX_AXES = 2 * QCC_MAX_RANK, NO_AXIS = -1 };

/* A class of arrays and a dtype. */
typedef struct array_kind {
    object *type;
    dlpack_reader reader; /* this and the next are NULL for NumPy */
    object *exporter;     /* for a library that has no reader, a function that gives a DLPack capsule */
    union {
        object *numpy;
        int64_t dlpack;
    } dtype;
    int64_t log_item_bytes;
} array_kind;

static int is_dlpack(const array_kind *kind) { return kind->reader || kind->exporter; }

typedef struct view {
    char *data;
    int rank, is_writable, is_empty;
    int64_t shape[MAX_AXES], stride[MAX_AXES]; /* in items */
} view;

typedef struct span {
    uintptr_t start, end;
} span;

static int fill_view(view *seen, int rank, const int64_t *shape, const int64_t *strides, int64_t log_unit) {
    if (rank > MAX_AXES || (rank && !strides)) return 0;
    seen->rank = rank;
    seen->is_empty = 0;
    for (int axis = 0; axis < rank; axis++) {
        if (strides[axis] & ((1 << log_unit) - 1)) return 0;
        seen->shape[axis] = shape[axis];
        seen->stride[axis] = strides[axis] >> log_unit;
        seen->is_empty |= !shape[axis];
    }
    return 1;
}

static int read_numpy(const numpy_array *array, const array_kind *kind, view *seen) {
    if (array->dtype != kind->dtype.numpy &&
        PyObject_RichCompareBool(array->dtype, kind->dtype.numpy, PY_EQUAL) != 1)
        return 0;
    seen->data = array->data;
    seen->is_writable = array->flags & NUMPY_WRITEABLE;
    return fill_view(seen, array->rank, array->shape, array->byte_strides, kind->log_item_bytes);
}

static int view_dlpack(const dlpack_tensor *tensor, const array_kind *kind, view *seen) {
    if (tensor->device != DLPACK_CPU || tensor->dtype != kind->dtype.dlpack) return 0;
    seen->data = tensor->data ? tensor->data + tensor->byte_offset : NULL;
    seen->is_writable = 1;
    return fill_view(seen, tensor->rank, tensor->shape, tensor->strides, 0) && (seen->data || seen->is_empty);
}

static int read_dlpack(object *value, const array_kind *kind, view *seen) {
    dlpack_tensor tensor;
    if (kind->reader) return !kind->reader(value, &tensor) && view_dlpack(&tensor, kind, seen);
    object *capsule = PyObject_CallFunctionObjArgs(kind->exporter, value, NULL);
    const dlpack_tensor *exported = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    int is_read = exported && view_dlpack(exported, kind, seen);
    Py_DecRef(capsule);
    return is_read;
}

/* Whether `value` is an aligned array of this kind. */
static int read_view(object *value, const array_kind *kind, view *seen) {
    if (type_of(value) != kind->type) return 0;
    int is_read = is_dlpack(kind) ? read_dlpack(value, kind, seen) : read_numpy(body_of(value), kind, seen);
    return is_read && !((uintptr_t)seen->data & ((1u << kind->log_item_bytes) - 1));
}

/* Whether the first `leading` axes can be walked with one stride. They become the descriptor's first. */
static int collapse(const view *seen, int leading, qcc_tensor *tensor) {
    int64_t size = 1, stride = 0, expected;
    for (int axis = leading - 1; axis >= 0; axis--) {
        if (seen->shape[axis] == 1) continue;
        if (size == 1) stride = seen->stride[axis];
        if (__builtin_mul_overflow(size, stride, &expected)) return 0;
        if (seen->stride[axis] != expected && !seen->is_empty) return 0;
        if (__builtin_mul_overflow(size, seen->shape[axis], &size)) return 0;
    }
    tensor->shape[0] = size;
    tensor->stride[0] = stride;
    return 1;
}

static int64_t unit_axis(const qcc_tensor *tensor, int64_t rank, int is_empty) {
    if (!rank || is_empty || tensor->shape[rank - 1] == 1) return rank - 1;
    for (int64_t axis = rank - 1; axis >= 0; axis--)
        if (tensor->stride[axis] == 1 && tensor->shape[axis] > 1) return axis;
    return NO_AXIS;
}

static int is_one_value(const qcc_tensor *tensor, int64_t rank) {
    for (int64_t axis = 0; axis < rank; axis++)
        if (tensor->stride[axis] && tensor->shape[axis] > 1) return 0;
    return 1;
}

static int64_t magnitude(int64_t value) { return value < 0 ? -value : value; }

/* False if each axis steps over all that the finer ones reach. */
static int may_overlap_itself(const qcc_tensor *tensor, int64_t rank) {
    for (int64_t axis = 0; axis < rank; axis++) {
        int64_t step = magnitude(tensor->stride[axis]), reach = 0;
        if (tensor->shape[axis] == 1) continue;
        for (int64_t other = 0; other < rank; other++)
            if (other != axis && magnitude(tensor->stride[other]) <= step)
                reach += magnitude(tensor->stride[other]) * (tensor->shape[other] - 1);
        if (step <= reach) return 1;
    }
    return 0;
}

static span span_of(const view *seen, int64_t log_item_bytes) {
    int64_t lowest = 0, highest = 0;
    if (seen->is_empty) return (span){0, 0};
    for (int axis = 0; axis < seen->rank; axis++) {
        int64_t reach = seen->stride[axis] * (seen->shape[axis] - 1);
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    uintptr_t base = (uintptr_t)seen->data;
    return (span){base + ((uintptr_t)lowest << log_item_bytes),
                  base + ((uintptr_t)(highest + 1) << log_item_bytes)};
}

#endif
