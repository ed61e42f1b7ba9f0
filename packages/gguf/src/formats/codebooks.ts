// The codebooks of the IQ formats. They are ggml's data (MIT, see NOTICE).

import hex from "./codebooks.json" with { type: "json" };

const signedBytes = (text: string): Int8Array => new Int8Array(Buffer.from(text, "hex"));

export const IQ4_LEVELS = Float64Array.from(signedBytes(hex.kvalues_iq4nl));

// An entry is 8 consecutive values, or 4 in the IQ3 grids.
export const IQ1_GRID = signedBytes(hex.iq1s_grid);
export const IQ2_XXS_GRID = signedBytes(hex.iq2xxs_grid);
export const IQ2_XS_GRID = signedBytes(hex.iq2xs_grid);
export const IQ2_S_GRID = signedBytes(hex.iq2s_grid);
export const IQ3_XXS_GRID = signedBytes(hex.iq3xxs_grid);
export const IQ3_S_GRID = signedBytes(hex.iq3s_grid);
