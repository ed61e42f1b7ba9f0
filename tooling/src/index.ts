export { distance, type Distance } from "./oracle/distance.ts";
export { oracleLogits, oracleTokens, type OracleOptions } from "./oracle/llama.ts";
export { ARCHITECTURES, type Architecture } from "./synth/architectures.ts";
export { PRESET_DIMS, type Dims, type Preset } from "./synth/dims.ts";
export { draftSidecarPath } from "./synth/files.ts";
export { syntheticPicture } from "./synth/picture.ts";
export type { SyntheticOptions } from "./synth/spec.ts";
export { PACKS, type Pack, type TypeMix } from "./synth/type-mix.ts";
export { writeSyntheticModel, writeSyntheticProjector } from "./synth/write.ts";
