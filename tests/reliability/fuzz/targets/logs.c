/* An input is a byte that picks the flags and the second reading, and then a click log. However the
 * same text is read a second time, it must give the same rows. */
#include <stdio.h>
#include <xxhash.h>
#include <zlib.h>

#include "exercise.h"
#include "fuzzer.h"

/* The tests have a function of this name too. */
#define scramble command_scramble
#include "logs/reader.h"
#undef scramble

#define PATH "log.csv"
#define OTHER_PATH "other.csv"
#define MODEL_PATH "model.csv"
#define MODEL_TEXT "click,site,price\n1,a,0.5\n0,b,7\n0,\"c,d\",\n1,a,260\n"

static const log_options choices[] = {
    {.decimal = DECIMAL_AUTO},
    {.columns = {.numeric = "3"}, .decimal = DECIMAL_AUTO},
    {.columns = {.label = "click", .ignore = "site"}, .decimal = DECIMAL_POINT},
    {.columns = {.label = "2", .numeric = "3-4, price"}, .decimal = DECIMAL_COMMA},
};

typedef enum way {
    AS_GZIP,
    FROM_A_MARK,
    AFTER_ANOTHER_FILE,
    FOR_A_MODEL,
    WAYS,
} way;

/* This first byte, alone among all, asks for the slow reading across the first piece's end. */
#define ACROSS_PIECES 0xF1

static log_reader *model_reader;
static log_options scoring = {.decimal = DECIMAL_AUTO};

void __wrap_print_warning(const char *format, ...);
void __wrap_print_warning(const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(message, sizeof message, format, values);
    va_end(values);
    assert_non_null(strstr(message, ".csv"));
}

typedef struct reading {
    bool whole;
    uint64_t rows;
    uint64_t hash; /* A sum over the rows. */
    log_mark after_first;
    uint64_t first_hash;
    text_mark end;
} reading;

static void add_row(reading *seen, const log_reader *reader, example next) {
    AT_MOST(next.count, log_first_columns(reader)->feature_count);
    seen->hash += XXH3_64bits_withSeed(next.keys, next.count * sizeof *next.keys, next.label);
    if (seen->rows++ == 0) {
        seen->after_first = log_place(reader);
        seen->first_hash = seen->hash;
    }
}

static reading read_with(log_reader *reader, const char *path, const log_mark *start) {
    reading seen = {0};
    problem why = {0};
    read_result result = READ_FAILED;
    example next;
    if (log_open(reader, path, start->text.bytes == 0, start, &why))
        while ((result = log_next(reader, &next, &why)) == READ_ROW)
            add_row(&seen, reader, next);
    seen.whole = result == READ_END;
    seen.end = log_place(reader).text;
    log_close(reader);
    if (!seen.whole) {
        assert_in_range(why.exit_status, EXIT_FAILURE, EXIT_USAGE);
        if (!strstr(why.message, ".csv") && !strstr(why.message, "--"))
            fail_msg("\"%s\" names neither a file nor a flag", why.message);
    }
    return seen;
}

static reading read_log(const log_options *options, const char *path, const log_mark *start) {
    log_reader *reader = log_reader_create(options);
    reading seen = read_with(reader, path, start);
    log_reader_free(reader);
    return seen;
}

static void expect_same(reading got, reading wanted) {
    assert_int_equal(got.whole, wanted.whole);
    assert_int_equal(got.rows, wanted.rows);
    assert_int_equal(got.hash, wanted.hash);
}

static void write_gzip(const char *path, contents text) {
    gzFile file = gzopen(path, "wb1");
    assert_int_equal(gzwrite(file, text.bytes, (unsigned)text.size), text.size);
    assert_int_equal(gzclose(file), Z_OK);
}

/* Second readings */

static void expect_resumable(const log_options *options, reading first) {
    if (first.rows == 0)
        return;
    reading rest = read_log(options, PATH, &first.after_first);
    rest.rows++;
    rest.hash += first.first_hash;
    expect_same(rest, first);
    problem why;
    assert_true(!first.whole || log_pass_over(PATH, first.end, &why));
}

static void read_after_another_file(void) {
    problem why;
    bool fits = log_check(model_reader, PATH, &why);
    assert_true(read_with(model_reader, PATH, &(log_mark){0}).rows == 0 || fits);
}

/* Enough rows to settle the layout, a blank line, and the text, whose middle ends the piece. */
static void read_across_pieces(contents text) {
    size_t size = HEAD_BYTES + text.size - text.size / 2;
    contents padded = {size, memset(NEW(char, size), ' ', size)};
    char *end = padded.bytes;
    for (size_t i = 0; i < PREVIEW_ROWS; i++)
        end = mempcpy(end, MODEL_TEXT, strlen(MODEL_TEXT));
    padded.bytes[size / 2] = padded.bytes[size - text.size - 1] = '\n';
    memcpy(padded.bytes + size - text.size, text.bytes, text.size);
    write_gzip(OTHER_PATH, padded);
    reading across = read_log(&choices[1], OTHER_PATH, &(log_mark){0});
    end = mempcpy(end, text.bytes, text.size);
    write_file(OTHER_PATH, padded.bytes, (size_t)(end - padded.bytes));
    expect_same(across, read_log(&choices[1], OTHER_PATH, &(log_mark){0}));
    free(padded.bytes);
}

static bool run(contents input) {
    unsigned choice = (unsigned char)input.bytes[0];
    contents text = {input.size - (input.size > 0), input.bytes + (input.size > 0)};
    const log_options *options = &choices[choice % COUNT_OF(choices)];
    write_file(PATH, text.bytes, text.size);
    reading first = read_log(options, PATH, &(log_mark){0});
    way second = choice / COUNT_OF(choices) % WAYS;
    if (choice == ACROSS_PIECES) {
        read_across_pieces(text);
    } else if (second == AS_GZIP && strncmp(text.bytes, "\x1f\x8b", 2) != 0) {
        write_gzip(OTHER_PATH, text);
        expect_same(read_log(options, OTHER_PATH, &(log_mark){0}), first);
    } else if (second == FROM_A_MARK) {
        expect_resumable(options, first);
    } else if (second == AFTER_ANOTHER_FILE) {
        read_after_another_file();
    } else if (second == FOR_A_MODEL) {
        read_log(&scoring, PATH, &(log_mark){0});
    }
    return first.whole;
}

/* Seeds */

static void add_log(unsigned choice, contents text) {
    char seed[1024] = {(char)choice};
    assert_in_range(text.size, 1, sizeof seed - 1);
    memcpy(seed + 1, text.bytes, text.size);
    add_seed(seed, 1 + text.size);
}

static void learn_model(void) {
    write_text(MODEL_PATH, MODEL_TEXT);
    model_reader = log_reader_create(&choices[1]);
    scoring.scoring_table = open_table(shared_context(), options_of(1, NULL));
    problem why;
    example next;
    assert_true(log_open(model_reader, MODEL_PATH, true, &(log_mark){0}, &why));
    while (log_next(model_reader, &next, &why) == READ_ROW)
        OK(sw_table_get(scoring.scoring_table, next.keys, next.count, true, (float[2]){0}));
    log_close(model_reader);
    scoring.saved_columns = log_first_columns(model_reader);
}

static void prepare(void) {
    static const char *const texts[] = {
        MODEL_TEXT,
        "\xEF\xBB\xBFT\r\n\r\nprice;click;site;n\r\n1,5;1;\"x\"\"\ny\";2\r\nNA;-1;5\"z;1.382\r\n",
        "1\ta\t2.6e+02\r0\t b \t260.0\r-0\t1e+02\t1.382\r1\t\t\r",
        "0,1,2,3,4\n1,0,3,4,123456789012345678\n0,1,2,3,4\n0,1,,7,\n",
        "a,7\nb,7\na,0.5\nb,7\na,260\nb,7\na,7\nb,\n",
    };
    learn_model();
    for (unsigned choice = 0; choice < WAYS * COUNT_OF(choices); choice++)
        for (size_t i = choice % 2; i < COUNT_OF(texts); i += 1 + (i > 0))
            add_log(choice, (contents){strlen(texts[i]), (char *)texts[i]});
    contents model = {strlen(MODEL_TEXT), MODEL_TEXT};
    add_log(ACROSS_PIECES, model);
    write_gzip(OTHER_PATH, model);
    contents packed = read_file(OTHER_PATH);
    add_log(AS_GZIP, packed);
    free(packed.bytes);
}

const fuzz_target target = {"click logs", 800, prepare, run, NULL};
