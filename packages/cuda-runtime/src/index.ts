export { cudaAvailable, openCudaDevice } from "./cuda/device.ts";
export type * from "./device.ts";
export { CudaError, DeviceError } from "./errors.ts";
export { type HostDeviceOptions, openHostDevice } from "./host/device.ts";
