#pragma once

enum { kControlValues = 5 };

// Returns -1 if the command does not fit the queue pair that its first value names.
long standInControl(const char* command, const char* name, const long* values);
