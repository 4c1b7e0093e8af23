/* The little that is needed of CPython, NumPy and DLPack, declared so that no headers need be installed.
   The functions are in CPython's stable ABI. qcc/jit/dispatch.py checks the layouts before their use. */
#ifndef QCC_OBJECTS_H
#define QCC_OBJECTS_H

#include <stddef.h>
#include <stdint.h>

typedef struct object {
    ptrdiff_t references;
    struct object *type;
} object;

typedef struct method {
    const char *name;
    object *(*function)(object *self, object *const *arguments, ptrdiff_t count);
    int flags;
    const char *doc;
} method;

enum { PY_EQUAL = 2, PY_FASTCALL = 0x80 };

extern object _Py_TrueStruct, _Py_NoneStruct, _Py_NotImplementedStruct, PyTuple_Type, *PyExc_Exception, *PyExc_MemoryError;
void Py_IncRef(object *);
void Py_DecRef(object *);
char *PyBytes_AsString(object *);
object *PyCFunction_NewEx(method *, object *self, object *module);
int PyDict_Next(object *, ptrdiff_t *position, object **key, object **value);
ptrdiff_t PyDict_Size(object *);
void PyErr_Clear(void);
int PyErr_ExceptionMatches(object *);
object *PyErr_Occurred(void);
void PyErr_SetString(object *, const char *);
void PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void);
double PyFloat_AsDouble(object *);
long long PyLong_AsLongLong(object *);
object *PyLong_FromLongLong(long long);
object *PyObject_Call(object *, object *args, object *kwargs);
object *PyObject_CallFunctionObjArgs(object *, ...);
int PyObject_RichCompareBool(object *, object *, int);
object *PyTuple_GetItem(object *, ptrdiff_t);
object *PyTuple_New(ptrdiff_t);
int PyTuple_SetItem(object *, ptrdiff_t, object *);
ptrdiff_t PyTuple_Size(object *);

typedef struct numpy_array {
    object head;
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
