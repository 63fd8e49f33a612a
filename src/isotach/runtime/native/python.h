/* The little that the binding needs of Python's stable ABI and of NumPy. Declaring it here spares users
   Python's development headers, and the compiler the time to read them. */

/* HEAD_WORDS is the size of an object's header, which ends in its type. */
typedef struct Object {
    word counts[HEAD_WORDS - 1];
    struct Object *type;
} Object;
typedef struct {
    Object head;
    View view;
    Object *base, *dtype;
    unsigned flags;
    Object *weak_references;
} Array;
#define OWNS_DATA 0x4u
#define ALIGNED 0x100u
#define WRITEABLE 0x400u
#define WARN_ON_WRITE 0x80000000u

typedef struct {
    const char *name;
    void *function;
    int flags;
    const char *doc;
} MethodDef;
#define METH_FASTCALL 0x80
#define Py_EQ 2

extern Object _Py_NoneStruct, PyTuple_Type, PyFloat_Type, PyLong_Type, PyUnicode_Type;
extern Object *PyExc_Exception, *PyExc_OverflowError, *PyExc_SystemError;
void Py_IncRef(Object *), Py_DecRef(Object *), PyErr_Clear(void), PyErr_SetString(Object *, const char *);
Object *PyErr_Occurred(void), *PyErr_NoMemory(void);
void PyErr_Fetch(Object **, Object **, Object **), PyErr_Restore(Object *, Object *, Object *);
int PyErr_ExceptionMatches(Object *), PyErr_CheckSignals(void);
Object *PyObject_GetAttr(Object *, Object *), *PyObject_GetItem(Object *, Object *);
Object *PyObject_CallObject(Object *, Object *), *PyObject_CallFunctionObjArgs(Object *, ...);
int PyObject_IsTrue(Object *), PyObject_RichCompareBool(Object *, Object *, int);
int PyType_IsSubtype(Object *, Object *);
word PyObject_Size(Object *), PyTuple_Size(Object *), PyDict_Size(Object *);
Object *PyTuple_New(word), *PyTuple_GetItem(Object *, word);
int PyTuple_SetItem(Object *, word, Object *), PyDict_Next(Object *, word *, Object **, Object **);
Object *PySequence_Tuple(Object *), *PySequence_GetItem(Object *, word), *PyNumber_Long(Object *);
Object *PyBool_FromLong(word), *PyLong_FromLong(word), *PyLong_FromUnsignedLong(uword);
Object *PyFloat_FromDouble(double), *PyComplex_FromDoubles(double, double);
word PyLong_AsLong(Object *);
uword PyLong_AsUnsignedLong(Object *);
double PyFloat_AsDouble(Object *);
char *PyBytes_AsString(Object *);
Object *PyCFunction_NewEx(MethodDef *, Object *, Object *);
void *PyEval_SaveThread(void), PyEval_RestoreThread(void *);
