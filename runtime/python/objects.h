/* The little that is needed of CPython, NumPy and DLPack, declared so that no headers need be installed.

   qcc/jit/dispatch.py checks the layouts, and hands over the addresses of the functions, which are in CPython's
   stable ABI. So nothing is linked, and one build serves every Python, with a GIL or without. */
#ifndef QCC_OBJECTS_H
#define QCC_OBJECTS_H

#include <stddef.h>
#include <stdint.h>

/* An object starts with a head, which ends with its type. */
typedef struct object object;
static size_t head_bytes;

static void *body_of(object *value) { return (char *)value + head_bytes; }
static object *type_of(object *value) { return ((object **)body_of(value))[-1]; }

typedef struct method {
    const char *name;
    object *(*function)(object *self, object *const *arguments, ptrdiff_t count);
    int flags;
    const char *doc;
} method;

enum { PY_EQUAL = 2, PY_FASTCALL = 0x80 };

/* Each is a pointer: its type, its name, and the parameters if it points to a function. */
#define PYTHON_API(X)                                                                   \
    X(object, _Py_NoneStruct, )                                                         \
    X(object, _Py_NotImplementedStruct, )                                               \
    X(object, _Py_TrueStruct, )                                                         \
    X(object, PyTuple_Type, )                                                           \
    X(object *, PyExc_Exception, )                                                      \
    X(object *, PyExc_MemoryError, )                                                    \
    X(void, Py_IncRef, (object *))                                                      \
    X(void, Py_DecRef, (object *))                                                      \
    X(char *, PyBytes_AsString, (object *))                                             \
    X(void *, PyCapsule_GetPointer, (object *, const char *name))                       \
    X(object *, PyCFunction_NewEx, (method *, object *self, object *module))            \
    X(int, PyDict_Next, (object *, ptrdiff_t *position, object **key, object **value))  \
    X(ptrdiff_t, PyDict_Size, (object *))                                               \
    X(void, PyErr_Clear, (void))                                                        \
    X(int, PyErr_ExceptionMatches, (object *))                                          \
    X(object *, PyErr_Occurred, (void))                                                 \
    X(void, PyErr_SetString, (object *, const char *))                                  \
    X(void, PyEval_RestoreThread, (void *))                                             \
    X(void *, PyEval_SaveThread, (void))                                                \
    X(double, PyFloat_AsDouble, (object *))                                             \
    X(long long, PyLong_AsLongLong, (object *))                                         \
    X(object *, PyLong_FromLongLong, (long long))                                       \
    X(object *, PyObject_Call, (object *, object *args, object *kwargs))                \
    X(object *, PyObject_CallFunctionObjArgs, (object *, ...))                          \
    X(int, PyObject_RichCompareBool, (object *, object *, int))                         \
    X(object *, PyTuple_GetItem, (object *, ptrdiff_t))                                 \
    X(object *, PyTuple_New, (ptrdiff_t))                                               \
    X(int, PyTuple_SetItem, (object *, ptrdiff_t, object *))                            \
    X(ptrdiff_t, PyTuple_Size, (object *))

#define DECLARE(type, name, parameters) static type (*name) parameters;
PYTHON_API(DECLARE)

/* The body of an array. */
typedef struct numpy_array {
    char *data;
    int rank;
    const int64_t *shape, *byte_strides;
    object *base, *dtype;
    int flags;
} numpy_array;

enum { NUMPY_WRITEABLE = 0x400 };

typedef struct dlpack_tensor {
    char *data;
    int32_t device, device_number, rank;
    uint32_t dtype;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

enum { DLPACK_CPU = 1 };

typedef int (*dlpack_reader)(object *, dlpack_tensor *);

#endif
