// As much of libcuda.so.1 as CuPy needs to load a module and launch its kernels, for two made-up GPUs.
// Each launch goes to a callback, with all that a real driver would know of it.

#include <cxxabi.h>

#include <cstring>
#include <string>

struct Function {
  std::string name;
  int device, most_shared_bytes = 48 << 10;
};

static thread_local int current_device;
static int (*on_launch)(const char* name, int device, void* stream, const unsigned* sizes, void** arguments);
enum { kSuccess = 0, kInvalidValue = 1, kInvalidImage = 200, kInvalidHandle = 400 };

extern "C" {

int modules_loaded;
void set_callback(decltype(on_launch) callback) { on_launch = callback; }

int cuModuleLoadData(void** module, const void* image) {
  *module = new int(current_device);
  ++modules_loaded;
  return std::memcmp(image, "\177ELF", 4) ? kInvalidImage : kSuccess;
}

int cuModuleUnload(void*) { return kSuccess; }

int cuModuleGetFunction(Function** function, int* module, const char* mangled) {
  *function = new Function{abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), *module};
  return kSuccess;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  if (attribute != 8) return kInvalidValue;  // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
  function->most_shared_bytes = value;
  return kSuccess;
}

int cuLaunchKernel(Function* function, unsigned grid, unsigned grid_y, unsigned grid_z, unsigned block,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** arguments,
                   void**) {
  if (function->device != current_device) return kInvalidHandle;
  if (grid_y * grid_z * block_y * block_z != 1 || int(shared_bytes) > function->most_shared_bytes) {
    return kInvalidValue;
  }
  const unsigned sizes[] = {grid, block, shared_bytes};
  return on_launch(function->name.c_str(), current_device, stream, sizes, arguments);
}

int cuGetErrorName(int, const char** name) { return *name = "refused by the stub", kSuccess; }
int cuGetErrorString(int, const char** text) { return *text = "refused by the stub", kSuccess; }

// CuPy links CUDA's runtime statically, so stub_gpu.py puts these in place of CuPy's wrappers of it.
void* new_none;  // Python's None, which stub_gpu.py keeps alive
int getDevice(int) { return current_device; }
void* setDevice(int device, int) { return current_device = device, new_none; }
void* _ensure_context() { return new_none; }
int getDeviceCount(int) { return 2; }
int deviceGetAttribute(int attribute, int, int) { return attribute == 75 ? 9 : 0; }  // compute capability 9.0
}
