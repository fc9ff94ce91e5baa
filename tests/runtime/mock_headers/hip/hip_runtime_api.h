/* What an exported header uses of the HIP runtime's, for mock_driver.c. */
typedef int hipError_t;
typedef struct Handle *hipModule_t, *hipFunction_t, *hipStream_t;
enum { hipSuccess, hipErrorInvalidValue };
hipError_t hipModuleLoad(hipModule_t *, const char *);
hipError_t hipModuleUnload(hipModule_t);
hipError_t hipModuleGetFunction(hipFunction_t *, hipModule_t, const char *);
hipError_t hipModuleLaunchKernel(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                 hipStream_t, void **, void **);
#define START_DRIVER()
