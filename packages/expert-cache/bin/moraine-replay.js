#!/usr/bin/env node
await import("../dist/trace/command.js");
