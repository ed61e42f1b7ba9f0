// Names for the prefixes of a prompt. Each piece is hashed together with the name of all before it,
// so equal names mean equal contents from the first position on.

import { createHash } from "node:crypto";
import { PIECE } from "../runtime/contract.ts";

/** A prefix, as the name of its whole pieces and what follows them. */
export interface Prefix {
  readonly parent: string;
  /** From 1 to `PIECE` positions. */
  readonly symbols: Int32Array;
  readonly end: number;
}

export function nameOf({ parent, symbols }: Pick<Prefix, "parent" | "symbols">): string {
  return createHash("sha256").update(parent).update(symbols).digest("hex");
}

/** The index of the piece that a prefix of this length ends in. */
export const pieceOf = (end: number): number => Math.ceil(end / PIECE) - 1;

export function sharedLength(a: ArrayLike<number>, b: ArrayLike<number>): number {
  const most = Math.min(a.length, b.length);
  let length = 0;
  while (length < most && a[length] === b[length]) length++;
  return length;
}

export class Chain {
  /** The names of the first 0, 1, 2, … whole pieces. */
  readonly names: readonly string[];
  private readonly symbols: Int32Array;

  /**
   * A position's symbol is all that the model's state there depends on: a token's is its id, and a
   * picture's are negative and made from its digest.
   */
  constructor(symbols: readonly number[]) {
    this.symbols = new Int32Array(symbols);
    const names = [nameOf({ parent: "", symbols: new Int32Array() })];
    for (let piece = 0; (piece + 1) * PIECE <= symbols.length; piece++) {
      names.push(nameOf({ parent: names[piece], symbols: this.piece(piece) }));
    }
    this.names = names;
  }

  get length(): number {
    return this.symbols.length;
  }

  /** The last piece may be short. */
  piece(index: number): Int32Array {
    return this.symbols.subarray(index * PIECE, (index + 1) * PIECE);
  }

  prefix(end: number): Prefix {
    const piece = pieceOf(end);
    return { parent: this.names[piece], symbols: this.symbols.slice(piece * PIECE, end), end };
  }
}
