/* A stand-in for libcuda.so.1 or, with -DHIP, for ROCm 7's libamdhip64.so. It has two devices whose memory is the
   host's. It records the last launch, and the order of launches and of waits between streams. It runs no kernel, but
   with `counts_up` takes each for (const float *x, float *y), in which block i does y[i] = x[i] + 1.
   Handles have high bits set, so that one passed as a 32-bit int is noticed. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, INVALID_IMAGE = 218,
       INVALID_HANDLE = 400, NOT_FOUND = 500, CAPTURE_UNSUPPORTED = 900, CAPTURE_ISOLATION = 905 };
#define CONTEXT(device) (0xC000000000u + (device))
#define EVENT 0xE000000000u

#ifdef HIP
#define API(cuda, hip) int hip
#define ERROR(cuda, hip) hip
#define END_OF_EXTRA 3
static __thread uint64_t current = CONTEXT(0);
#else
#define API(cuda, hip) int cuda
#define ERROR(cuda, hip) cuda
#define END_OF_EXTRA 0
static __thread uint64_t current;
#endif

/* What a test sets or reads. */
int has_devices = 1, capability = 90, lds_bytes = ERROR(227 << 10, 64 << 10), local_bytes;
int live_modules, live_events, capture_is_ruined, counts_up, live_graphs;
uint64_t capturing; /* the stream that is being captured, if any */
char architecture[64] = "gfx942:sramecc+:xnack-", journal[4096];

static __thread uint64_t launched[8]; /* grid, block, shared bytes, stream */
static __thread char arguments[4096];
static __thread size_t argument_bytes;
static __thread int last_error;
static uint64_t recorded_on;
static int shared_limit = 48 << 10;

uint64_t *last_launch(void) { return launched; }
size_t last_arguments(char *out) { memcpy(out, arguments, argument_bytes); return argument_bytes; }

static int fail(int error) { return last_error = error; }
#define NEEDS_CONTEXT if (!current) return fail(INVALID_CONTEXT)
#define RUINS_CAPTURE if (capturing) return capture_is_ruined = 1, fail(CAPTURE_UNSUPPORTED)

static size_t journal_length;
void clear_journal(void) { journal[journal_length = 0] = 0; }
#define NOTE(...) if (journal_length < sizeof journal - 64) journal_length += sprintf(journal + journal_length, __VA_ARGS__)

API(cuInit, hipInit)(unsigned flags) { return has_devices ? 0 : fail(NO_DEVICE); }
API(cuGetErrorName, hipDrvGetErrorName)(int error, const char **name) {
    switch (error) {
    case INVALID_VALUE: *name = ERROR("CUDA_ERROR_INVALID_VALUE", "hipErrorInvalidValue"); return 0;
    case OUT_OF_MEMORY: *name = ERROR("CUDA_ERROR_OUT_OF_MEMORY", "hipErrorOutOfMemory"); return 0;
    case NO_DEVICE: *name = ERROR("CUDA_ERROR_NO_DEVICE", "hipErrorNoDevice"); return 0;
    case INVALID_IMAGE: *name = ERROR("CUDA_ERROR_INVALID_PTX", "hipErrorInvalidKernelFile"); return 0;
    case NOT_FOUND: *name = ERROR("CUDA_ERROR_NOT_FOUND", "hipErrorNotFound"); return 0;
    default: *name = NULL; return fail(INVALID_VALUE);
    }
}
API(cuDeviceGetCount, hipGetDeviceCount)(int *count) { *count = 2; return 0; }
API(cuDeviceGet, hipDeviceGet)(int *device, int ordinal) { *device = ordinal; return 0; }
API(cuDeviceGetName, hipDeviceGetName)(char *name, int size, int device) {
    snprintf(name, size, "Mock %d", device);
    return 0;
}

/* The handle of a module or function is the context that it was loaded in. */
static int load(uint64_t *module, const char *image) {
    NEEDS_CONTEXT;
    if (!strcmp(image, "junk")) return fail(INVALID_IMAGE);
    *module = current;
    live_modules++;
    return 0;
}

#ifdef HIP
int hipGetLastError(void) { int error = last_error; last_error = 0; return error; }
int hipGetDevice(int *device) { *device = current - CONTEXT(0); return 0; }
int hipSetDevice(int device) { current = CONTEXT(device); return 0; }
int hipGetDevicePropertiesR0600(char *properties, int device) {
    *(size_t *)(properties + 296) = lds_bytes;
    strcpy(properties + 1160, architecture);
    return 0;
}
int hipModuleLoadData(uint64_t *module, const char *image) { return load(module, image); }
#else
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? capability / 10 : which == 76 ? capability % 10 : which == 97 ? lds_bytes : -1;
    return 0;
}
int cuDevicePrimaryCtxRetain(uint64_t *context, int device) { *context = CONTEXT(device); return 0; }
int cuCtxGetCurrent(uint64_t *context) { *context = current; return 0; }
int cuCtxSetCurrent(uint64_t context) { current = context; return 0; }
int cuModuleLoadDataEx(uint64_t *module, const char *image, unsigned count, int *options, void **values) {
    int status = load(module, image);
    if (status && count == 2 && options[0] == 5 && options[1] == 6)
        snprintf(values[0], (size_t)values[1], "line 1: cannot parse %s", image);
    return status;
}
int cuFuncSetAttribute(uint64_t function, int which, int value) {
    if (which != 8 || value > lds_bytes) return INVALID_VALUE;
    shared_limit = value;
    return 0;
}
#endif

API(cuModuleLoad, hipModuleLoad)(uint64_t *module, const char *path) {
    FILE *file = fopen(path, "rb");
    return file ? (fclose(file), load(module, "")) : fail(NOT_FOUND);
}
API(cuModuleUnload, hipModuleUnload)(uint64_t module) { RUINS_CAPTURE; live_modules--; return 0; }
API(cuModuleGetFunction, hipModuleGetFunction)(uint64_t *function, uint64_t module, const char *name) {
    *function = module;
    return strcmp(name, "absent") ? 0 : fail(NOT_FOUND);
}
API(cuFuncGetAttribute, hipFuncGetAttribute)(int *value, int which, uint64_t function) {
    *value = which == 4 ? 40 : which == 3 ? local_bytes : -1;
    return 0;
}
static void count_up(unsigned blocks, float *x, float *y) {
    for (unsigned i = 0; i < blocks; i++) y[i] = x[i] + 1;
}
API(cuLaunchKernel, hipModuleLaunchKernel)(uint64_t function, unsigned x, unsigned y, unsigned z, unsigned width,
                                           unsigned height, unsigned depth, unsigned shared, uint64_t stream,
                                           void **parameters, void **extra) {
    if (function != current) return fail(INVALID_HANDLE);
    if (!x || !y || !z || shared > shared_limit || (parameters && extra)) return fail(INVALID_VALUE);
    if (extra && (extra[0] != (void *)1 || extra[2] != (void *)2 || extra[4] != (void *)END_OF_EXTRA))
        return fail(INVALID_VALUE);
    memcpy(launched, (uint64_t[]){x, y, z, width, height, depth, shared, stream}, sizeof launched);
    argument_bytes = extra ? *(size_t *)extra[3] : 0;
    if (extra) memcpy(arguments, extra[1], argument_bytes);
    if (counts_up && parameters) count_up(x, *(float **)parameters[0], *(float **)parameters[1]);
    else if (counts_up) count_up(x, ((float **)arguments)[0], ((float **)arguments)[1]);
    NOTE("launch on %lx;", stream);
    return 0;
}

/* A graph must be one chain. A node's handle is its number, with high bits. */
#ifdef HIP
typedef struct { unsigned block[3]; void **extra; uint64_t function; unsigned grid[3]; void **parameters; unsigned lds; } Launch;
#else
typedef struct { uint64_t function; unsigned grid[3], block[3], lds; void **parameters, **extra; } Launch;
#endif
#define NODE(number) (0xD000000000u + (number))
typedef struct { unsigned blocks, follows; float *x, *y; } Node;
typedef struct { unsigned count; Node nodes[1024]; } Graph;
static __thread int capture_mode;
#define RUINS_STRICT_CAPTURE if (capture_mode != 2) RUINS_CAPTURE

static int set_node(Node *node, const Launch *launch) {
    if (launch->function != current) return fail(INVALID_HANDLE);
    if (!launch->grid[0] || !launch->grid[1] || !launch->grid[2] || !launch->block[0] || launch->block[2] != 1 ||
        launch->lds > shared_limit || launch->extra)
        return fail(INVALID_VALUE);
    node->blocks = launch->grid[0];
    if (counts_up) node->x = *(float **)launch->parameters[0], node->y = *(float **)launch->parameters[1];
    return 0;
}
API(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)(int *mode) {
    int old = capture_mode;
    capture_mode = *mode, *mode = old;
    return 0;
}
API(cuGraphCreate, hipGraphCreate)(Graph **graph, unsigned flags) {
    *graph = calloc(1, sizeof(Graph)), live_graphs++;
    return 0;
}
API(cuGraphAddKernelNode, hipGraphAddKernelNode)(uint64_t *node, Graph *graph, uint64_t *after, size_t count,
                                                 const Launch *launch) {
    Node *added = &graph->nodes[graph->count];
    added->follows = count == 1 && *after == NODE(graph->count - 1);
    *node = NODE(graph->count++);
    return set_node(added, launch);
}
#ifndef HIP
int cuGraphAddDependencies_v2(Graph *graph, uint64_t *from, uint64_t *to, const char *edge, size_t count) {
    if (count != 1 || *from + 1 != *to || memcmp(edge, "\1\0\1\0\0\0\0", 8)) return fail(INVALID_VALUE);
    graph->nodes[*to - NODE(0)].follows = 1;
    NOTE("%lu starts early;", *to - NODE(0));
    return 0;
}
#endif
API(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(Graph **ready, Graph *graph, uint64_t flags) {
    NEEDS_CONTEXT;
    RUINS_STRICT_CAPTURE;
    for (unsigned i = 1; i < graph->count; i++)
        if (!graph->nodes[i].follows) return fail(INVALID_VALUE);
    *ready = memcpy(malloc(sizeof(Graph)), graph, sizeof(Graph)), live_graphs++;
    return 0;
}
API(cuGraphExecKernelNodeSetParams, hipGraphExecKernelNodeSetParams)(Graph *ready, uint64_t node, const Launch *launch) {
    NOTE("change %lu;", node - NODE(0));
    return node - NODE(0) < ready->count ? set_node(&ready->nodes[node - NODE(0)], launch) : fail(INVALID_HANDLE);
}
API(cuGraphLaunch, hipGraphLaunch)(Graph *ready, uint64_t stream) {
    NEEDS_CONTEXT;
    if (stream && stream == capturing) return capture_is_ruined = 1, fail(CAPTURE_UNSUPPORTED);
    for (Node *node = ready->nodes; counts_up && node < ready->nodes + ready->count; node++)
        count_up(node->blocks, node->x, node->y);
    NOTE("graph on %lx;", stream);
    return 0;
}
API(cuGraphExecDestroy, hipGraphExecDestroy)(Graph *ready) { RUINS_STRICT_CAPTURE; free(ready), live_graphs--; return 0; }
API(cuGraphDestroy, hipGraphDestroy)(Graph *graph) { RUINS_STRICT_CAPTURE; free(graph), live_graphs--; return 0; }

API(cuCtxSynchronize, hipDeviceSynchronize)(void) { NEEDS_CONTEXT; RUINS_CAPTURE; return 0; }
API(cuStreamSynchronize, hipStreamSynchronize)(uint64_t stream) { NEEDS_CONTEXT; RUINS_CAPTURE; return 0; }
API(cuStreamIsCapturing, hipStreamIsCapturing)(uint64_t stream, int *status) {
    *status = stream && stream == capturing;
    return 0;
}
API(cuEventCreate, hipEventCreateWithFlags)(uint64_t *event, unsigned flags) {
    NEEDS_CONTEXT;
    *event = EVENT;
    live_events++;
    return 0;
}
API(cuEventRecord, hipEventRecord)(uint64_t event, uint64_t stream) {
    recorded_on = stream;
    return event == EVENT ? 0 : fail(INVALID_HANDLE);
}
API(cuStreamWaitEvent, hipStreamWaitEvent)(uint64_t stream, uint64_t event, unsigned flags) {
    if (capturing && stream == capturing && recorded_on != capturing)
        return capture_is_ruined = 1, fail(CAPTURE_ISOLATION);
    NOTE("%lx waits for %lx;", stream, recorded_on);
    return event == EVENT ? 0 : fail(INVALID_HANDLE);
}
/* A launch takes a microsecond for each thread of its grid's first row. */
API(cuEventElapsedTime, hipEventElapsedTime)(float *milliseconds, uint64_t start, uint64_t end) {
    *milliseconds = launched[0] * launched[3] / 1000.0;
    return start == EVENT && end == EVENT ? 0 : fail(INVALID_HANDLE);
}
API(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync)(void *to, void *from, size_t size, uint64_t stream) {
    NEEDS_CONTEXT;
    memcpy(to, from, size);
    return 0;
}
API(cuEventDestroy_v2, hipEventDestroy)(uint64_t event) { live_events--; return 0; }

API(cuMemAlloc_v2, hipMalloc)(void **pointer, size_t size) {
    NEEDS_CONTEXT;
    RUINS_CAPTURE;
    if (!size) return fail(INVALID_VALUE);
    return size >> 32 ? fail(OUT_OF_MEMORY) : (*pointer = malloc(size), 0);
}
API(cuMemFree_v2, hipFree)(void *pointer) { NEEDS_CONTEXT; free(pointer); return 0; }
API(cuMemcpyHtoD_v2, hipMemcpyHtoD)(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
API(cuMemcpyDtoH_v2, hipMemcpyDtoH)(void *to, void *from, size_t size) { NEEDS_CONTEXT; memcpy(to, from, size); return 0; }
