export type { MetadataEntry, MetadataKind, MetadataValue } from "./container/layout.ts";
export type { TensorInfo } from "./container/read-header.ts";
export {
  layOutGguf,
  type GgufLayout,
  type MetadataSource,
  type TensorDescription,
} from "./container/write-header.ts";
export { convertToQ8, type Conversion } from "./convert.ts";
export { GgufError, type GgufErrorCode } from "./errors.ts";
export {
  blockFormat,
  rowBytes,
  TENSOR_TYPES,
  type BlockFormat,
  type TensorType,
} from "./formats/block-format.ts";
export { dequantize } from "./formats/dequantize.ts";
export { toHalf } from "./formats/half.ts";
export { quantizeQ8_0 } from "./formats/quantize.ts";
export { openGguf, type GgufModel } from "./open.ts";
export { shardMetadata, shardPaths } from "./shards.ts";
export {
  writeGguf,
  type GgufContents,
  type TensorSource,
  type WriteOptions,
  type WriteProgress,
} from "./write.ts";
