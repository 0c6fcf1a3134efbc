/* The stepwell command: finds the subcommand, and turns its outcome into an exit status. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <stepwell/stepwell.h>

#include "commands.h"
#include "interrupt.h"
#include "json.h"
#include "output.h"
#include "text.h"

typedef struct command {
    const char *name;
    const char *summary;
    void (*run)(arguments *given, problem *why);
} command;

static const command commands[] = {
    {"train", "train a factorization machine on click logs", train_command},
    {"predict", "print a saved model's probability for each row of a log", predict_command},
    {"sample", "write a generated click log", sample_command},
    {"inspect", "list what a checkpoint holds", inspect_command},
    {"verify", "check every byte of a checkpoint", verify_command},
    {"compact", "fold a checkpoint's increments", compact_command},
    {"convert", "convert between a checkpoint folder, .safetensors and .ckpt", convert_command},
    {"doctor", "show what this machine offers, and why", doctor_command},
    {"tune", "measure the swap folder, and print the best I/O settings", tune_command},
};

static void print_overview(FILE *stream) {
    fputs("Usage: stepwell COMMAND [FLAGS]\n\n"
          "Embedding tables bigger than memory, kept within hard budgets.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'stepwell COMMAND --help' lists a command's flags. 'stepwell --version' prints the "
          "version.\n\n"
          "Example:\n"
          "  stepwell sample --rows 1000000 | stepwell train - --offload-cpu-size 64MB\n",
          stream);
}

static void relay_warning(void *user, sw_log_level level, const char *message) {
    (void)user;
    if (level == SW_LOG_WARNING)
        print_warning("%s", message);
}

static void run_command(arguments given, problem *why) {
    suggestion guess = {.typed = given.command};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        suggestion_consider(&guess, commands[i].name);
        if (strcmp(given.command, commands[i].name) != 0)
            continue;
        if (succeeded(sw_settings_create(&given.settings), why) &&
            succeeded(sw_settings_set_logger(given.settings, relay_warning, NULL), why))
            commands[i].run(&given, why);
        sw_settings_close(given.settings);
        return;
    }
    suggestion_consider(&guess, "--help");
    suggestion_consider(&guess, "--version");
    (void)misuse(why, "there is no command %s; %s", quoted(given.command).text,
                 suggestion_text(&guess, "'stepwell --help' lists them").text);
}

static void dispatch(char **words, size_t count, problem *why) {
    static char help_flag[] = "--help";
    const char *first = words[0];
    bool is_help = strcmp(first, "help") == 0;
    if (is_help && count > 1)
        run_command((arguments){.command = words[1], .words = (char *[]){help_flag}, .count = 1},
                    why);
    else if (is_help || strcmp(first, help_flag) == 0 || strcmp(first, "-h") == 0)
        print_overview(stdout);
    else if (strcmp(first, "--version") == 0)
        printf("stepwell %s\n", sw_version());
    else
        run_command((arguments){.command = first, .words = words + 1, .count = count - 1}, why);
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
