import { defineConfig } from "vitest/config";

export default defineConfig({
  // Tests import sibling packages from source, so they need only the native build and the
  // grammar thread's.
  ssr: { resolve: { conditions: ["@moraine/source"] } },
  test: {
    include: ["packages/*/test/**/*.test.ts", "tooling/test/**/*.test.ts"],
    // A developer's own settings must not reach the commands under test.
    env: { MORAINE_CONFIG: "" },
    maxWorkers: "100%",
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
