import { expect, test } from "vitest";
import { diagnose, fatbinTargets } from "../src/inspect/diagnose.ts";

function image(kind: number, arch: number, headerBytes: number, payloadBytes: number): Buffer {
  const bytes = Buffer.alloc(headerBytes + payloadBytes);
  bytes.writeUInt16LE(kind, 0);
  bytes.writeUInt32LE(headerBytes, 4);
  bytes.writeUInt32LE(payloadBytes, 8);
  bytes.writeUInt32LE(arch, 28);
  return bytes;
}

test("a fatbin's images are told apart, as machine code or PTX", () => {
  const header = Buffer.from("50ed55ba010010000000000000000000", "hex");
  const images = [image(2, 86, 64, 800), image(2, 120, 112, 24), image(1, 80, 80, 40)];
  expect(fatbinTargets(Buffer.concat([header, ...images]))).toEqual([
    "sm_86",
    "sm_120",
    "compute_80",
  ]);
});

test.for([-1, NaN])("pinning %d GiB is refused", async (pinGib) => {
  await expect(diagnose({ pinGib })).rejects.toMatchObject({ code: "invalid-option" });
});
