/* The little that the runtime needs of Python's stable ABI, NumPy and the C library. Declaring it here
   spares users the Python headers, and the compiler the time to read them. */

typedef long word;
typedef unsigned long uword;
#define NULL ((void *)0)

/* HEAD_WORDS is the size of an object's header, which ends in its type. */
typedef struct Object {
    word counts[HEAD_WORDS - 1];
    struct Object *type;
} Object;
typedef struct {
    Object head;
    char *data;
    int rank;
    word *shape, *strides;
    Object *base, *dtype;
    unsigned flags;
} Array;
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

#ifdef __APPLE__
typedef unsigned long ThreadKey;
#define CLOCK_MONOTONIC 6
#else
typedef unsigned ThreadKey;
#define CLOCK_MONOTONIC 1
#endif
typedef struct {
    long seconds, nanoseconds;
} Time;
int clock_gettime(int, Time *), posix_memalign(void **, uword, uword), madvise(void *, uword, int);
int sched_yield(void), nanosleep(const Time *, Time *), strcasecmp(const char *, const char *);
char *getenv(const char *);
void *calloc(uword, uword), free(void *), *memset(void *, int, uword);
int pthread_key_create(ThreadKey *, void (*)(void *)), pthread_setspecific(ThreadKey, const void *);
int pthread_mutex_init(void *, const void *), pthread_mutex_lock(void *), pthread_mutex_unlock(void *);
int pthread_cond_init(void *, const void *), pthread_cond_wait(void *, void *), pthread_cond_broadcast(void *);
int pthread_create(void **, const void *, void *(*)(void *), void *), pthread_join(void *, void **);
void *pthread_getspecific(ThreadKey), *pthread_self(void);
#ifdef __linux__
/* Only glibc has it. */
__attribute__((weak)) int malloc_trim(uword);
#endif
double fmod(double, double), floor(double), copysign(double, double);
