#ifndef PYIR_CUDA
#define PYIR_CUDA
#include <cuda.h>

typedef struct { CUmodule module; CUfunction function; } pyir_cuda_kernel;

static inline CUresult pyir_cuda_load(pyir_cuda_kernel *kernel, const char *path, const char *symbol, int lds) {
    PYIR_TRY(CUresult, cuModuleLoad(&kernel->module, path));
    PYIR_TRY(CUresult, cuModuleGetFunction(&kernel->function, kernel->module, symbol));
    if (!lds) return CUDA_SUCCESS;
    return cuFuncSetAttribute(kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, lds);
}

#if CUDA_VERSION >= 12000
// Each axis is a size, a stride and the box, outermost first. No map can be empty, so a zero stands in for such an array.
static inline CUresult pyir_cuda_encode(CUtensorMap *map, const void *array, int itemsize, int swizzle_bytes, int rank,
                                        const int64_t (*axes)[3], const pyir_cuda_kernel *kernel, const char *zeros,
                                        int zero_offset) {
    cuuint64_t sizes[5], strides[5];
    cuuint32_t box[5], ones[5] = {1, 1, 1, 1, 1};
    int is_empty = 0;
    for (int i = 0; i < rank; i++) is_empty |= axes[i][0] <= 0;
    for (int i = 0; i < rank; i++) {
        const int64_t *axis = axes[rank - 1 - i];
        sizes[i] = is_empty ? 1 : (cuuint64_t)axis[0];
        strides[i] = sizes[i] > 1 ? (cuuint64_t)(axis[1] * itemsize) : 16;
        box[i] = (cuuint32_t)axis[2];
        if (sizes[i] > (1u << 31) - 1024 || (i == 0 && sizes[i] > 1 && axis[1] != 1)) return CUDA_ERROR_INVALID_VALUE;
    }
    CUdeviceptr address = (CUdeviceptr)(uintptr_t)array;
    if (is_empty) {
        PYIR_TRY(CUresult, cuModuleGetGlobal(&address, NULL, kernel->module, zeros));
        address += (CUdeviceptr)zero_offset;
    }
    const CUtensorMapDataType type = itemsize == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : itemsize == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                     : itemsize == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                     : CU_TENSOR_MAP_DATA_TYPE_UINT64;
    const CUtensorMapSwizzle swizzle = swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                             : CU_TENSOR_MAP_SWIZZLE_NONE;
    return cuTensorMapEncodeTiled(map, type, (cuuint32_t)rank, (void *)(uintptr_t)address, sizes, strides + 1, box, ones,
                                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
#endif
#endif
