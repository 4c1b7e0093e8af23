/* Warm calls from Python.

   After a call has gone the general way, qcc/jit/plan.py writes down how to repeat it: a list of steps that
   hold for any sizes. A step that meets anything unusual declines, and the general way has the last word,
   so only a kernel that runs out of memory is reported here. */
#include "../qcc_runtime.h"
#include "plan.h"

#include <string.h>

static object *new_reference(object *value) {
    Py_IncRef(value);
    return value;
}

static object *tuple_of(object *const *values, int count) {
    object *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, new_reference(values[i]));
    return tuple;
}

static int is_same(object *value, object *expected) {
    return value == expected ||
           (type_of(value) == type_of(expected) && PyObject_RichCompareBool(value, expected, PY_EQUAL) == 1);
}

static int unpack(frame *call, object *tuple, int64_t length) {
    if (type_of(tuple) != PyTuple_Type || PyTuple_Size(tuple) != length) return 0;
    for (int64_t i = 0; i < length; i++) call->values[call->values_used++] = PyTuple_GetItem(tuple, i);
    return 1;
}

static int gather(frame *call, object *value, object *type) {
    call->gathered[call->gathered_used++] = value;
    return type_of(value) == type;
}

/* Calls `function` with a tuple of the gathered values, and says whether it returned `expected`. */
static int hand_over(frame *call, object *function, object *expected) {
    object *values = tuple_of(call->gathered, call->gathered_used);
    object *answer = values ? PyObject_CallFunctionObjArgs(function, values, NULL) : NULL;
    int is_expected = answer == expected;
    call->gathered_used = 0;
    Py_DecRef(values);
    Py_DecRef(answer);
    return is_expected;
}

static int share_leading_axes(leading_axes *shared, int is_first, const view *seen, int count) {
    if (is_first) shared->count = count;
    if (shared->count != count) return 0;
    for (int axis = 0; axis < count; axis++) {
        if (is_first) shared->shape[axis] = seen->shape[axis];
        if (shared->shape[axis] != seen->shape[axis]) return 0;
    }
    return 1;
}

static int describe_tensor(frame *call, const step *next) {
    int64_t slot = next->tensor.slot, rank = next->tensor.rank, star = next->tensor.star;
    qcc_tensor *tensor = &call->tensors[slot];
    view seen;
    if (!read_view(call->values[next->tensor.value], &next->tensor.kind, &seen)) return 0;
    int is_starred = star != NO_AXIS, extra = seen.rank - (int)rank;
    if (is_starred ? extra < -1 : extra != 0) return 0;
    if (is_starred && !(share_leading_axes(&call->leading[star], star == slot, &seen, extra + 1) &&
                        collapse(&seen, extra + 1, tensor)))
        return 0;
    for (int axis = is_starred; axis < rank; axis++) {
        tensor->shape[axis] = seen.shape[axis + extra];
        tensor->stride[axis] = seen.stride[axis + extra];
    }
    tensor->data = seen.data;

    int64_t unit = unit_axis(tensor, rank, seen.is_empty);
    if (unit != next->tensor.unit_axis) return 0;
    if (unit != NO_AXIS) tensor->stride[unit] = 1;
    if (next->tensor.is_output) {
        if (!seen.is_writable || (!seen.is_empty && may_overlap_itself(tensor, rank))) return 0;
        call->outputs[call->outputs_used++] = call->spans_used;
    } else if (unit == NO_AXIS && !is_one_value(tensor, rank)) {
        return 0;
    }
    call->spans[call->spans_used++] = span_of(&seen, next->tensor.kind.log_item_bytes);
    return 1;
}

/* A scalar lies in the low bytes of its cell. */
static int fill_cell(frame *call, int64_t slot, int64_t bits) {
    call->cells[slot] = bits;
    call->tensors[slot].data = &call->cells[slot];
    return 1;
}

/* Rounds in integers, since the host may have changed the floating-point mode. Only for normal results. */
static int describe_float(frame *call, const step *next) {
    object *value = call->values[next->number.value];
    if (type_of(value) != next->number.type) return 0;
    double number = PyFloat_AsDouble(value);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    if (PyErr_Occurred()) return 0;
    uint64_t sign = bits >> 63 << 31, size = bits << 1 >> 1, rebias = (uint64_t)(1023 - 127) << 52;
    if (!size) return !next->number.may_flush && fill_cell(call, next->number.slot, (int64_t)sign);
    int is_infinite = size == (uint64_t)2047 << 52;
    if (is_infinite) return fill_cell(call, next->number.slot, (int64_t)(sign | 255 << 23));
    if (size >> 52 < 1023 - 126 || size >> 52 > 1023 + 127) return 0;
    uint64_t rounded = (size - rebias + ((1 << 28) - 1) + (size >> 29 & 1)) >> 29;
    return fill_cell(call, next->number.slot, (int64_t)(sign | rounded));
}

static int describe_integer(frame *call, const step *next) {
    object *value = call->values[next->number.value];
    if (type_of(value) != next->number.type) return 0;
    int64_t number = PyLong_AsLongLong(value);
    if (PyErr_Occurred() || number < next->number.lowest || number > next->number.highest) return 0;
    return fill_cell(call, next->number.slot, number);
}

static int describe_element(frame *call, const step *next) {
    int64_t bits = 0;
    view seen;
    if (!read_view(call->values[next->tensor.value], &next->tensor.kind, &seen)) return 0;
    for (int axis = 0; axis < seen.rank; axis++)
        if (seen.shape[axis] != 1) return 0;
    memcpy(&bits, seen.data, (size_t)1 << next->tensor.kind.log_item_bytes);
    return fill_cell(call, next->tensor.slot, bits);
}

static int64_t read_scalar(const frame *call, const step *next) {
    int spare = 64 - (8 << next->scalar.log_item_bytes);
    uint64_t high = (uint64_t)call->cells[next->scalar.slot] << spare;
    return next->scalar.is_signed ? (int64_t)high >> spare : (int64_t)(high >> spare);
}

static int set_register(frame *call, int64_t value) {
    call->registers[call->registers_used++] = value;
    return 1;
}

static int calculate(frame *call, const step *next) {
    int64_t left = call->registers[next->operands.left], right = call->registers[next->operands.right];
    int64_t result;
    switch (next->opcode) {
    case ADD: return !__builtin_add_overflow(left, right, &result) && set_register(call, result);
    case SUB: return !__builtin_sub_overflow(left, right, &result) && set_register(call, result);
    case MUL: return !__builtin_mul_overflow(left, right, &result) && set_register(call, result);
    case FLOORDIV: return right > 0 && set_register(call, left / right - (left % right < 0));
    case MOD: return right > 0 && set_register(call, left % right + (left % right < 0 ? right : 0));
    case MIN: return set_register(call, left < right ? left : right);
    case MAX: return set_register(call, left > right ? left : right);
    default: return left == right;
    }
}

static int outputs_are_apart(const frame *call) {
    for (int i = 0; i < call->outputs_used; i++) {
        const span *output = &call->spans[call->outputs[i]];
        for (const span *other = call->spans; other < call->spans + call->spans_used; other++)
            if (other != output && other->start < output->end && output->start < other->end) return 0;
    }
    return 1;
}

static object *shape_tuple(const leading_axes *leading, const qcc_tensor *tensor, int64_t rank) {
    int64_t extra = leading ? leading->count - 1 : 0;
    object *shape = PyTuple_New(rank + extra);
    for (int64_t axis = 0; shape && axis < rank + extra; axis++) {
        int is_leading = leading && axis <= extra;
        object *size = PyLong_FromLongLong(is_leading ? leading->shape[axis] : tensor->shape[axis - extra]);
        if (!size || PyTuple_SetItem(shape, axis, size)) {
            Py_DecRef(shape);
            return NULL;
        }
    }
    return shape;
}

/* RESIZE steps have set the shape. */
static int allocate_result(frame *call, const step *next) {
    qcc_tensor *tensor = &call->tensors[next->result.slot];
    int64_t items = 1, star = next->result.star;
    for (int64_t axis = next->result.rank - 1; axis >= 0; axis--) {
        tensor->stride[axis] = items;
        if (__builtin_mul_overflow(items, tensor->shape[axis], &items)) return 0;
    }
    object *shape = shape_tuple(star == NO_AXIS ? NULL : &call->leading[star], tensor, next->result.rank);
    if (!shape) return 0;
    int is_large = items >= next->result.large_items;
    object *maker = is_large ? next->result.large : next->result.small;
    /* Torch reads sizes that are spread out much sooner than a tuple. */
    int is_spread = !is_large && is_dlpack(&next->result.kind) && PyTuple_Size(shape);
    object *result = is_spread ? PyObject_Call(maker, shape, NULL)
                               : PyObject_CallFunctionObjArgs(maker, shape, NULL);
    Py_DecRef(shape);
    if (!result) return 0;
    call->results[call->results_used++] = result;
    view seen;
    if (!read_view(result, &next->result.kind, &seen)) return 0;
    tensor->data = seen.data;
    return 1;
}

static int take_step(frame *call, const step *next) {
    switch (next->opcode) {
    case KEYWORD: return is_same(call->keywords[next->match.value], next->match.expected);
    case HOLD: call->values[call->values_used++] = next->match.expected; return 1;
    case UNPACK: return unpack(call, call->values[next->unpack.value], next->unpack.length);
    case SAME: return is_same(call->values[next->match.value], next->match.expected);
    case GATHER: return gather(call, call->values[next->match.value], next->match.expected);
    case ASK: return hand_over(call, next->match.expected, _Py_TrueStruct);
    case TELL: call->to_tell = next->match.expected; return 1;
    case TENSOR: return describe_tensor(call, next);
    case REAL: return describe_float(call, next);
    case INTEGER: return describe_integer(call, next);
    case ELEMENT: return describe_element(call, next);
    case CELL: return fill_cell(call, next->cell.slot, next->cell.bits);
    case RESIZE:
        call->tensors[next->axis.slot].shape[next->axis.axis] = call->registers[next->axis.length];
        return call->registers[next->axis.length] >= 0;
    case CONSTANT: return set_register(call, next->operands.left);
    case SHAPE: return set_register(call, call->tensors[next->axis.slot].shape[next->axis.axis]);
    case SCALAR: return set_register(call, read_scalar(call, next));
    case APART: return outputs_are_apart(call);
    case GIVEN: Py_IncRef(call->results[call->results_used++] = call->values[next->match.value]); return 1;
    case ALLOCATE: return allocate_result(call, next);
    default: return calculate(call, next);
    }
}

static int follow(const plan *way, frame *call) {
    call->values_used = (int)(way->positional + way->named);
    call->registers_used = call->results_used = call->spans_used = call->outputs_used = call->gathered_used = 0;
    call->to_tell = NULL;
    for (const step *next = way->steps; next < way->steps + way->length; next++)
        if (!take_step(call, next)) return 0;
    return 1;
}

static int run_kernel(const plan *way, const frame *call) {
    void *thread = PyEval_SaveThread();
    int status = way->entry(way->context, call->tensors, way->kept);
    PyEval_RestoreThread(thread);
    return status;
}

static object *finish(frame *call) {
    if (call->to_tell && !hand_over(call, call->to_tell, _Py_NoneStruct)) return NULL;
    if (call->results_used < 2) return new_reference(call->results_used ? call->results[0] : _Py_NoneStruct);
    return tuple_of(call->results, call->results_used);
}

/* The general way must not run the kernel again: one from an older compiled folder may have updated an `inout`. */
static object *report_no_memory(void) {
    PyErr_SetString(*PyExc_MemoryError, "there is not enough memory for the kernel's workspace");
    return NULL;
}

/* dispatch(plans, args, kwargs): the results, or NotImplemented with no output changed.
   Each plan is a tuple of its bytes and of the objects that they point to. */
static object *dispatch(object *self, object *const *arguments, ptrdiff_t count) {
    object *plans = arguments[0], *args = arguments[1], *kwargs = arguments[2];
    ptrdiff_t positional = PyTuple_Size(args), named = PyDict_Size(kwargs), position = 0;
    frame call;
    (void)self, (void)count;
    if (positional + named > MAX_VALUES) return new_reference(_Py_NotImplementedStruct);
    for (ptrdiff_t i = 0; i < positional; i++) call.values[i] = PyTuple_GetItem(args, i);
    for (ptrdiff_t i = positional; i < positional + named; i++)
        PyDict_Next(kwargs, &position, &call.keywords[i], &call.values[i]);

    for (ptrdiff_t i = 0, known = PyTuple_Size(plans); i < known; i++) {
        const plan *way = (void *)PyBytes_AsString(PyTuple_GetItem(PyTuple_GetItem(plans, i), 0));
        if (way->positional != positional || way->named != named) continue;
        int fits = follow(way, &call), status = fits ? run_kernel(way, &call) : QCC_OK;
        int has_run = fits && status == QCC_OK;
        object *results = has_run ? finish(&call) : NULL;
        while (call.results_used) Py_DecRef(call.results[--call.results_used]);
        if (has_run) return results;
        if (status == QCC_OUT_OF_MEMORY) return report_no_memory();
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(*PyExc_Exception)) return NULL; /* Ctrl-C */
        PyErr_Clear();
        if (fits) break;
    }
    return new_reference(_Py_NotImplementedStruct);
}

#define SPELL(type, name, parameters) #name " "
QCC_API const char *qcc_python_names(void) { return PYTHON_API(SPELL); }

/* `addresses` are those of the names above, in their order. */
#define ASSIGN(type, name, parameters) name = (type (*) parameters)*addresses++;
QCC_API object *qcc_make_dispatch(const uintptr_t *addresses, size_t object_head_bytes) {
    static method definition = {"dispatch", dispatch, PY_FASTCALL, NULL};
    PYTHON_API(ASSIGN)
    head_bytes = object_head_bytes;
    return PyCFunction_NewEx(&definition, NULL, NULL);
}
