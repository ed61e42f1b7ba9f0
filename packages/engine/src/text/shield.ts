// Text that must pass through a chat template without being taken for markup travels as hex between
// two Unicode noncharacters. The tokenizer restores it after it has picked out the special tokens.

/** The noncharacters that carry meaning on the way, so that a caller's own must be shielded too. */
export const RESERVED = String.raw`[\uFDD0-\uFDD3]`;

export function shield(text: string): string {
  return `\uFDD0${Buffer.from(text).toString("hex")}\uFDD1`;
}

export function unshield(text: string): string {
  return text.replace(/\uFDD0([0-9a-f]*)\uFDD1/g, (_, hex: string) =>
    Buffer.from(hex, "hex").toString(),
  );
}
