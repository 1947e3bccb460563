#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { addBenchCommand } from './bench';
import { addBuildCommand } from './build';
import { addCountersCommand } from './counters';
import { addDoctorCommand } from './doctor';
import { addInfoCommand } from './info';
import { VERSION } from './common';
import { addPathCommand } from './path';
import { addPingCommand } from './ping';
import { addProbeCommand } from './probe';
import { addVmCommand } from './vm';

const EXIT_FAILURE = 1;
const EXIT_USAGE = 2;

const program = new Command('rdma-verbs')
  .description('Inspect, test and measure RDMA devices, or borrow a software one.')
  .version(VERSION)
  .enablePositionalOptions()
  .exitOverride();

addInfoCommand(program);
addProbeCommand(program);
addDoctorCommand(program);
addPingCommand(program);
addBenchCommand(program);
addCountersCommand(program);
addPathCommand(program);
addVmCommand(program);
addBuildCommand(program);
for (const command of program.commands) command.version(VERSION, '--version');

program.parseAsync().catch((error: Error & { code?: string }) => {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === EXIT_FAILURE ? EXIT_USAGE : error.exitCode;
    return;
  }
  console.error(`rdma-verbs: ${error.message}${error.code ? ` [${error.code}]` : ''}`);
  process.exitCode = EXIT_FAILURE;
});
