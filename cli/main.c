/* The stepwell command: finds the subcommand, and turns its outcome into an exit status. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "common/interrupt.h"
#include "common/message.h"
#include "common/text.h"
#include "subcommands/subcommands.h"
#include "terminal/json.h"
#include "terminal/output.h"

typedef struct subcommand {
    const char *name;
    const char *summary;
    void (*run)(arguments *given, problem *why);
} subcommand;

static const subcommand subcommands[] = {
    {"train", "train a factorization machine on click logs", run_train},
    {"predict", "print a saved model's probability for each row of a log", run_predict},
    {"sample", "write a generated click log", run_sample},
    {"inspect", "list what a checkpoint holds", run_inspect},
    {"verify", "check every byte of a checkpoint", run_verify},
    {"compact", "fold a checkpoint's increments", run_compact},
    {"convert", "convert between a checkpoint folder, .safetensors and .ckpt", run_convert},
    {"doctor", "show what this machine offers, and why", run_doctor},
    {"tune", "measure the swap folder, and print the best I/O settings", run_tune},
};

static void print_overview(FILE *stream) {
    fputs("Usage: stepwell SUBCOMMAND [FLAGS]\n\n"
          "Embedding tables bigger than memory, kept within hard budgets.\n\n"
          "Subcommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        fprintf(stream, "  %-10s%s\n", subcommands[i].name, subcommands[i].summary);
    fputs("\n'stepwell SUBCOMMAND --help' lists its flags. 'stepwell --version' prints the "
          "version.\n\n"
          "Examples:\n"
          "  stepwell train clicks.csv --label click --numeric price --save model\n"
          "  stepwell predict model new.csv --keep id\n"
          "  stepwell sample --rows 1000000 | stepwell train - --offload-cpu-size 64MB\n",
          stream);
}

static void print_library_warning(void *user, sw_log_level level, const char *message) {
    (void)user;
    if (level == SW_LOG_WARNING)
        print_warning("%s", message);
}

static const subcommand *find_subcommand(const char *name) {
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        if (strcmp(name, subcommands[i].name) == 0)
            return &subcommands[i];
    return NULL;
}

static bool refuse_subcommand(const arguments *given, problem *why) {
    for (size_t i = 0; i < given->count; i++)
        if (find_subcommand(given->words[i]))
            return misuse(why, "the subcommand comes first: stepwell %s %s ...", given->words[i],
                          given->subcommand);
    suggestion guess = {.typed = given->subcommand};
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        suggestion_consider(&guess, subcommands[i].name);
    suggestion_consider(&guess, "--help");
    suggestion_consider(&guess, "--version");
    return misuse(why, "there is no subcommand %s; %s", quoted(given->subcommand).text,
                  suggestion_text(&guess, "'stepwell --help' lists them").text);
}

static void run_subcommand(arguments given, problem *why) {
    const subcommand *chosen = find_subcommand(given.subcommand);
    if (!chosen)
        refuse_subcommand(&given, why);
    else if (succeeded(sw_settings_create(&given.settings), why) &&
             succeeded(sw_settings_set_logger(given.settings, print_library_warning, NULL), why))
        chosen->run(&given, why);
    sw_settings_close(given.settings);
}

static void dispatch(char **words, size_t count, problem *why) {
    static char help_flag[] = "--help";
    const char *first = words[0];
    bool is_help = strcmp(first, "help") == 0;
    if (is_help && count > 1)
        run_subcommand(
            (arguments){.subcommand = words[1], .words = (char *[]){help_flag}, .count = 1}, why);
    else if (is_help || strcmp(first, help_flag) == 0 || strcmp(first, "-h") == 0)
        print_overview(stdout);
    else if (strcmp(first, "--version") == 0)
        printf("stepwell %s\n", sw_version());
    else
        run_subcommand((arguments){.subcommand = first, .words = words + 1, .count = count - 1},
                       why);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    /* A closed pipe and a file size limit become failed writes, which can be explained. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    interrupt_release();
    watch_json_memory();

    problem why = {.exit_status = EXIT_SUCCESS};
    dispatch(argv + 1, (size_t)argc - 1, &why);
    output_finish(&why);
    if (why.exit_status != EXIT_SUCCESS)
        print_problem(&why);
    if (why.exit_status > EXIT_SIGNALLED)
        interrupt_pass_on();
    return why.exit_status;
}
