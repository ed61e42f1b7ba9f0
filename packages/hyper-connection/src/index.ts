export type * from "./contract.ts";
export { placementBytes } from "./layout.ts";
export { placePairs } from "./placement.ts";
