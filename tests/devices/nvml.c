/* Stands in for libnvidia-ml, with the signatures that NVIDIA's pynvml uses. $NVML_FAULT makes it sick. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, NOT_FOUND = 6, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { const char *uuid, *name; unsigned long long mib; int major, minor, mig; } Device;

static Device gpus[] = {
    {"GPU-aaaaaaaa-1111-2222-3333-444444444444", "Tesla T4", 15360, 7, 5, 0},
    {"GPU-bbbbbbbb-1111-2222-3333-444444444444", "NVIDIA H100", 81559, 9, 0, 0},
    {"GPU-cccccccc-1111-2222-3333-444444444444", "NVIDIA A100", 40960, 8, 0, 1},
};
static Device instances[] = {
    {"MIG-dddddddd-1111-2222-3333-444444444444", "NVIDIA A100 MIG 3g.20gb", 19968},
    {"MIG-eeeeeeee-1111-2222-3333-444444444444", "NVIDIA A100 MIG 1g.5gb", 4864},
};

int nvmlInit_v2(void) {
    const char *fault = getenv("NVML_FAULT") ? getenv("NVML_FAULT") : "";
    if (!strcmp(fault, "crash")) abort();
    if (!strcmp(fault, "hang")) sleep(120);
    return strcmp(fault, "mismatch") ? SUCCESS : VERSION_MISMATCH;
}
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12040; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 4; return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **device) {
    if (index > 2) return GPU_IS_LOST;
    *device = &gpus[index];
    return SUCCESS;
}
int nvmlDeviceGetUUID(Device *device, char *text, unsigned size) {
    snprintf(text, size, "%s", device->uuid);
    return SUCCESS;
}
int nvmlDeviceGetName(Device *device, char *text, unsigned size) {
    snprintf(text, size, "%s", device->name);
    return SUCCESS;
}
int nvmlDeviceGetMemoryInfo(Device *device, Memory *memory) {
    *memory = (Memory){device->mib << 20, 1, 2};
    return SUCCESS;
}
int nvmlDeviceGetCudaComputeCapability(Device *device, int *major, int *minor) {
    *major = device->major, *minor = device->minor;
    return device->major ? SUCCESS : NOT_SUPPORTED;
}
int nvmlDeviceGetEccMode(Device *device, unsigned *current, unsigned *pending) {
    *current = 1, *pending = 0;
    return device->major >= 8 ? SUCCESS : NOT_SUPPORTED;
}
int nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    *current = device->mig, *pending = !device->mig;
    return device->major >= 8 ? SUCCESS : NOT_SUPPORTED;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *device, unsigned *count) { *count = 7; return SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned index, Device **instance) {
    if (index != 0 && index != 4) return NOT_FOUND;
    *instance = &instances[index / 4];
    return SUCCESS;
}
