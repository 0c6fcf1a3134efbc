#include "common/stepwell_table.h"

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "common/data.h"

namespace bench {
namespace {

constexpr const char *saved_name = "table";

void print_warning(void * /*user*/, sw_log_level level, const char *message) {
    if (level == SW_LOG_WARNING) {
        std::fprintf(stderr, "Stepwell warns: %s\n", message);
    }
}

} // namespace

void check(sw_status status) {
    if (status != SW_OK) {
        throw std::runtime_error(sw_last_error());
    }
}

Handle<sw_context> create_context(const Settings &values) {
    sw_settings *settings = nullptr;
    check(sw_settings_create(&settings));
    const Handle<sw_settings> owner(settings, sw_settings_close);
    check(sw_settings_set_logger(settings, print_warning, nullptr));
    for (const auto &[name, value] : values) {
        check(sw_settings_set(settings, name.c_str(), value.c_str()));
    }
    sw_context *context = nullptr;
    check(sw_context_create(settings, &context));
    return {context, sw_context_close};
}

sw_context_stats stats_of(sw_context *context) {
    sw_context_stats stats{};
    stats.size = sizeof stats;
    check(sw_context_get_stats(context, &stats));
    return stats;
}

sw_table_options table_options(size_t dim) {
    sw_table_options options;
    check(sw_table_options_init(&options, sizeof options, dim));
    return options;
}

StepwellTable::StepwellTable(const Settings &settings, const sw_table_options &options)
    : dim_(options.value_shape[0]), context_(create_context(settings)) {
    sw_table *table = nullptr;
    check(sw_table_create(context_.get(), &options, &table));
    table_.reset(table);
}

StepwellTable::StepwellTable(const Settings &settings, const std::string &checkpoint)
    : context_(create_context(settings)) {
    sw_checkpoint *opened = nullptr;
    check(sw_checkpoint_open(context_.get(), checkpoint.c_str(), SW_FORMAT_AUTO, &opened));
    const Handle<sw_checkpoint> owner(opened, sw_checkpoint_close);
    sw_object_info info{};
    info.size = sizeof info;
    check(sw_checkpoint_find_object(opened, saved_name, &info));
    dim_ = info.shape[0];
    sw_table *table = nullptr;
    check(sw_checkpoint_load_table(opened, saved_name, nullptr, &table));
    table_.reset(table);
}

void StepwellTable::get(Keys keys, bool insert, float *rows) {
    check(sw_table_get(table_.get(), keys.data(), keys.size(), insert, rows));
}

void StepwellTable::put(Keys keys, const float *rows) {
    check(sw_table_put(table_.get(), keys.data(), keys.size(), rows, nullptr));
}

void StepwellTable::apply_gradients(Keys keys, const float *gradients) {
    check(sw_table_apply_gradients(table_.get(), keys.data(), keys.size(), gradients, nullptr));
}

void StepwellTable::prefetch(Keys keys) {
    check(sw_table_prefetch(table_.get(), keys.data(), keys.size()));
}

void StepwellTable::import(Keys keys, const float *rows) {
    check(
        sw_table_import(table_.get(), keys.data(), keys.size(), rows, keys.size(), nullptr, false));
}

void StepwellTable::save(const std::string &checkpoint, bool incremental) {
    sw_saver *saver = nullptr;
    check(sw_saver_create(context_.get(), &saver));
    const Handle<sw_saver> owner(saver, sw_saver_close);
    check(sw_saver_add_table(saver, saved_name, table_.get()));
    sw_save_options options{};
    options.size = sizeof options;
    options.incremental = incremental;
    check(sw_saver_write(saver, checkpoint.c_str(), &options));
}

void StepwellTable::put_first_rows(absl::Span<const uint32_t> ids) {
    std::vector<int64_t> keys(ids.size());
    std::vector<float> rows(ids.size() * dim_);
    for (size_t i = 0; i < ids.size(); i++) {
        keys[i] = key_of(ids[i]);
        write_first_row(ids[i], dim_, &rows[i * dim_]);
    }
    put(keys, rows.data());
}

void StepwellTable::fill(size_t count) {
    std::vector<uint32_t> ids;
    for (size_t first = 0; first < count; first += ids.size()) {
        ids.resize(std::min<size_t>(2048, count - first));
        std::iota(ids.begin(), ids.end(), static_cast<uint32_t>(first));
        put_first_rows(ids);
    }
}

uint64_t StepwellTable::digest() const {
    uint64_t digest = 0;
    check(sw_table_digest(table_.get(), &digest));
    return digest;
}

sw_table_stats StepwellTable::stats() const {
    sw_table_stats stats{};
    stats.size = sizeof stats;
    check(sw_table_get_stats(table_.get(), &stats));
    return stats;
}

sw_context_stats StepwellTable::context_stats() const {
    return stats_of(context_.get());
}

} // namespace bench
