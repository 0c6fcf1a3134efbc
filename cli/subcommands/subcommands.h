/* The subcommands. Each leaves its failure, if it has one, in `why`. */
#ifndef CLI_SUBCOMMANDS_SUBCOMMANDS_H
#define CLI_SUBCOMMANDS_SUBCOMMANDS_H

#include "common/problem.h"
#include "terminal/flags.h"

void run_train(arguments *given, problem *why);
void run_predict(arguments *given, problem *why);
void run_sample(arguments *given, problem *why);
void run_inspect(arguments *given, problem *why);
void run_verify(arguments *given, problem *why);
void run_compact(arguments *given, problem *why);
void run_convert(arguments *given, problem *why);
void run_doctor(arguments *given, problem *why);
void run_tune(arguments *given, problem *why);

#endif
