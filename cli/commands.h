/* The subcommands. Each leaves its failure, if it has one, in `why`. */
#ifndef CLI_COMMANDS_H
#define CLI_COMMANDS_H

#include "flags.h"
#include "problem.h"

void train_command(arguments *given, problem *why);
void predict_command(arguments *given, problem *why);
void sample_command(arguments *given, problem *why);
void inspect_command(arguments *given, problem *why);
void verify_command(arguments *given, problem *why);
void compact_command(arguments *given, problem *why);
void convert_command(arguments *given, problem *why);
void doctor_command(arguments *given, problem *why);
void tune_command(arguments *given, problem *why);

#endif
