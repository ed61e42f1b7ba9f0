export type * from "./contract.ts";
export { decodeLayout, placementBytes } from "./layout.ts";
export { placePairs } from "./placement.ts";
