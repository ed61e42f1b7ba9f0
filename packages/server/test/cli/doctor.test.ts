import { fileURLToPath } from "node:url";
import type { Diagnosis, GpuDiagnosis } from "@moraine/engine";
import { afterEach, expect, test, vi } from "vitest";
import { judge } from "../../src/cli/commands/doctor.ts";
import { moraine } from "./host.ts";

const GIB = 2 ** 30;
const SIMULATOR = new URL("../../../cuda-runtime/build/Release/simulated_gpu.so", import.meta.url);

const gpu: GpuDiagnosis = {
  name: "A card",
  computeCapability: 86,
  vram: { free: 11 * GIB, total: 12 * GIB },
  pinning: { tried: 40 * GIB, pinned: 40 * GIB },
  link: { toDevice: 25e9, toHost: 25e9 },
};
const healthy: Diagnosis = {
  kernels: ["sm_86"],
  cpu: { threads: 16, instructionSets: ["avx2", "portable"] },
  ram: { free: 60 * GIB, total: 64 * GIB },
  gpu,
};

afterEach(() => vi.unstubAllEnvs());

test("a healthy machine gets no advice", () => {
  expect(judge(healthy, "580.1").filter(({ advice }) => advice)).toEqual([]);
});

test.for<[string, string, string, Partial<Diagnosis>]>([
  ["Build", "problem", "pnpm build", { kernels: [] }],
  ["Build", "problem", "driver 580", { gpu: { ...gpu, kernelError: "no binary" } }],
  ["CPU", "problem", "C library", { cpu: { error: "GLIBC_2.34 not found" } }],
  ["CPU", "warning", "AVX2", { cpu: { threads: 2, instructionSets: ["portable"] } }],
  ["RAM", "warning", "fast SSD", { ram: { free: 20 * GIB, total: 32 * GIB } }],
  ["GPU", "problem", "CUDA_VISIBLE_DEVICES", { gpu: { error: "no device" } }],
  ["GPU", "problem", "8.0 or later", { gpu: { ...gpu, computeCapability: 75 } }],
  ["VRAM", "warning", "Other programs", { gpu: { ...gpu, vram: { free: GIB, total: 8 * GIB } } }],
  ["Pinning", "warning", "WSL2", { gpu: { ...gpu, pinning: { tried: 2 * GIB, pinned: GIB } } }],
  ["Link", "warning", "16 lanes", { gpu: { ...gpu, link: { toDevice: 3e9, toHost: 3e9 } } }],
  ["Link", "problem", "WSL2", { gpu: { ...gpu, link: undefined } }],
])("%s: a %s whose advice names %s", ([subject, verdict, words, change]) => {
  const findings = judge({ ...healthy, ...change }, "580.1");
  expect(findings.filter((finding) => finding.verdict !== "ok")).toMatchObject([
    { subject, verdict, advice: expect.stringContaining(words) },
  ]);
});

test("without a driver it says why, and that the CPU will do", async () => {
  vi.stubEnv("MORAINE_CUDA_DRIVER", "libabsent.so");
  vi.stubEnv("PATH", "");
  const { code, stdout } = await moraine(["doctor"]);
  expect(stdout).toMatch(/^warning +GPU +Cannot load the NVIDIA driver: .*libabsent/m);
  expect(stdout).toContain("GPU: Models will run on the CPU.");
  expect(code).toBe(0);
});

test("a run that was given VRAM and finds no GPU points here", async () => {
  vi.stubEnv("MORAINE_CUDA_DRIVER", "libabsent.so");
  const args = ["run", "-p", "Hi", "-n", "1", "--threads", "1", "--vram-gib", "4"];
  expect((await moraine(args)).stderr).toMatch(/runs on the CPU.*moraine doctor/);
  expect((await moraine([...args, "--device", "cpu"])).stderr).not.toContain("doctor");
});

test("so does a run that leaves a GPU unused, but not one on a machine without any", async () => {
  const args = ["run", "-p", "Hi", "-n", "1", "--threads", "1"];
  vi.stubEnv("MORAINE_CUDA_DRIVER", "");
  vi.stubEnv("CUDA_VISIBLE_DEVICES", "");
  expect((await moraine(args)).stderr).not.toContain("doctor");
  vi.stubEnv("MORAINE_CUDA_DRIVER", "libm.so.6");
  expect((await moraine(args)).stderr).toMatch(/since the driver fails .*lacks cu/);
  vi.stubEnv("MORAINE_CUDA_DRIVER", fileURLToPath(SIMULATOR));
  vi.stubEnv("MORAINE_SIMULATED_SM", "75");
  expect((await moraine(args)).stderr).toMatch(/on the CPU, since .*(older|no CUDA kernels)/);
});

test("it measures a GPU, and fails if that cannot run this build", async () => {
  vi.stubEnv("MORAINE_CUDA_DRIVER", fileURLToPath(SIMULATOR));
  vi.stubEnv("MORAINE_SIMULATED_SM", "75");
  const { code, stdout } = await moraine(["doctor", "--pin-gib", "0.125", "--json"]);
  const report = JSON.parse(stdout);
  expect(report.gpu).toMatchObject({
    name: expect.stringMatching(/^Simulated/),
    pinning: { pinned: GIB / 8 },
  });
  expect(report.gpu.link.toDevice).toBeGreaterThan(0);
  expect(report.findings[0]).toMatchObject({ subject: "Build", verdict: "problem" });
  expect(code).toBe(1);
});

const { kernels, gpu: present } = JSON.parse(
  (await moraine(["doctor", "--pin-gib", "0", "--json"])).stdout,
);

test.skipIf(kernels.length === 0 || present.error)("CUDA takes this build's kernels", () => {
  expect(present.kernelError).toBeUndefined();
  expect(present.link.toDevice).toBeGreaterThan(1e8);
});
