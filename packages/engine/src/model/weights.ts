// A file's tensors by their GGUF names. Each shape is checked here, before native code sees it, and
// merged tensors are cut into their parts, so that no layer knows of them.

import {
  blockFormat,
  dequantize,
  rowBytes,
  TENSOR_TYPES,
  type GgufModel,
  type TensorInfo,
} from "@moraine/gguf";
import { IF_DAMAGED } from "../errors.ts";
import { alignUp, type Pointer } from "../ops/memory.ts";
import { Stored, type Blueprint, type StoredBank, type StoredMatrix } from "./blueprint.ts";
import type { Hyperparameters } from "./hyperparameters.ts";

/** A matrix's role and rows. */
type Part = readonly [role: string, rows: number];

const withoutUnitAxes = (shape: readonly number[]): string =>
  shape.join(" × ").replace(/( × 1)+$/, "");

export class Weights {
  constructor(
    private readonly file: GgufModel,
    readonly meta: Hyperparameters,
    readonly blueprint: Blueprint,
    private readonly prefix = "",
    private readonly claimed = new Set<string>(),
  ) {}

  layer(index: number): Weights {
    return new Weights(this.file, this.meta, this.blueprint, `blk.${index}.`, this.claimed);
  }

  has(role: string): boolean {
    return this.find(role) !== undefined;
  }

  /** The rows of a matrix, or of each of its experts. */
  rowsOf(role: string): number {
    return this.require(role).shape[1] ?? 1;
  }

  columnsOf(role: string): number {
    return this.require(role).shape[0];
  }

  /** A matrix that someone else places. */
  stored(role: string, columns: number, rows: number, experts = 1): StoredMatrix {
    return this.cut(role, columns, [[role, rows]], [columns, rows, experts])[0];
  }

  /** The same for a tensor of more axes, whose last are its rows. */
  flattened(role: string, shape: readonly number[]): StoredMatrix {
    const columns = shape.slice(0, -1).reduce((product, size) => product * size);
    return this.cut(role, columns, [[role, shape[shape.length - 1]]], shape)[0];
  }

  /** Several such matrices, from the tensor `merged` if the file has it. */
  storedParts(merged: string, columns: number, parts: Part[], experts = 1): StoredMatrix[] {
    const total = parts.reduce((sum, [, rows]) => sum + rows, 0);
    if (this.has(merged)) return this.cut(merged, columns, parts, [columns, total, experts]);
    return parts.map(([role, rows]) => this.stored(role, columns, rows, experts));
  }

  /** Asks for a matrix to be on the device. */
  keep(matrix: StoredMatrix): StoredMatrix {
    this.blueprint.dense.add(matrix);
    return matrix;
  }

  /** The same for one that only Project and ProjectAdd read. */
  projection(matrix: StoredMatrix): StoredMatrix {
    return this.keep({ ...matrix, isProjection: true });
  }

  matrix(role: string, columns: number, rows: number): StoredMatrix {
    return this.projection(this.stored(role, columns, rows));
  }

  parts(merged: string, columns: number, parts: Part[]): StoredMatrix[] {
    return this.storedParts(merged, columns, parts).map((matrix) => this.projection(matrix));
  }

  /** A small tensor as F32, times `scale`. Loading refuses it unless every value is finite. */
  vector(role: string, shape: readonly number[], scale = 1): Pointer {
    const { file, offset, bytes, type, name } = this.claim(role, shape);
    const length = shape.reduce((product, size) => product * size);
    const decode = (stored: Uint8Array): Float32Array => {
      const values = dequantize(type, stored);
      const isFinite = values.every((value) => Number.isFinite(value));
      this.meta.check(isFinite, `${name} holds a NaN or an infinity`, IF_DAMAGED);
      return scale === 1 ? values : values.map((value) => value * scale);
    };
    return this.blueprint.vector(length, { stored: new Stored(file, offset, bytes), decode });
  }

  bank(width: number, experts: number, used: number): StoredBank {
    const hidden = this.columnsOf("ffn_down_exps");
    const halves: Part[] = [
      ["ffn_gate_exps", hidden],
      ["ffn_up_exps", hidden],
    ];
    const inputs = this.storedParts("ffn_gate_up_exps", width, halves, experts);
    const matrices = [...inputs, this.stored("ffn_down_exps", hidden, width, experts)];
    let blockBytes = 0;
    const [gate, up, down] = matrices.map((matrix) => {
      const offset = blockBytes;
      blockBytes += alignUp(matrix.data.bytes, 16);
      const tensor = this.find(matrix.role) ?? this.require("ffn_gate_up_exps");
      return { matrix, offset, fileStride: tensor.bytes / experts };
    });
    const { banks, expertCount: firstBlock } = this.blueprint;
    const bank = { gate, up, down, experts, used, blockBytes, firstBlock, index: banks.length };
    banks.push(bank);
    return bank;
  }

  /** A tensor that no part asked for, such as a bias, would silently change the results. */
  refuseUnclaimed(mayBeUnused: (name: string) => boolean): void {
    for (const name of this.file.tensors.keys()) {
      this.meta.support(this.claimed.has(name) || mayBeUnused(name), `the tensor ${name}`);
    }
  }

  /** Views of consecutive rows of one tensor; with experts, those of the first. */
  private cut(
    role: string,
    columns: number,
    parts: Part[],
    shape: readonly number[],
  ): StoredMatrix[] {
    const { file, offset, type, name } = this.claim(role, shape);
    const format = blockFormat(type).id;
    this.meta.support(columns % 8 === 0, `a row length that is no multiple of 8 (in ${name})`);
    const bytes = rowBytes(type, columns);
    let first = 0;
    return parts.map(([part, rows]) => {
      const data = new Stored(file, offset + first * bytes, rows * bytes);
      first += rows;
      return { role: part, data, type, format, rows, columns, rowBytes: bytes };
    });
  }

  private claim(role: string, shape: readonly number[]): TensorInfo {
    const tensor = this.require(role);
    const remedy = "use another quantisation of the model";
    const format = `the format ${tensor.type} (of ${tensor.name})`;
    this.meta.support(TENSOR_TYPES.includes(tensor.type), format, remedy);
    const [found, wanted] = [tensor.shape, shape].map(withoutUnitAxes);
    this.meta.check(found === wanted, `${tensor.name} is ${found}, where ${wanted} is needed`);
    this.claimed.add(tensor.name);
    return tensor;
  }

  private require(role: string): TensorInfo {
    const tensor = this.find(role);
    this.meta.check(tensor !== undefined, `it has no tensor ${this.prefix}${role}`);
    return tensor!;
  }

  private find(role: string): TensorInfo | undefined {
    const name = this.prefix + role;
    return this.file.tensors.get(`${name}.weight`) ?? this.file.tensors.get(name);
  }
}
