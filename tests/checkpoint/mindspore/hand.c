#include "hand.h"

blob raw(const void *bytes, size_t size) {
    return (blob){memcpy(allocate(size + 1), bytes, size), size};
}

blob noise(size_t size, uint64_t seed) {
    blob made = {allocate(size + 1), size};
    for (size_t i = 0; i < size; i++)
        made.bytes[i] = (unsigned char)scramble((seed << 40) + i + 1);
    return made;
}

blob join(const blob *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].size;
    blob whole = {allocate(total + 1), 0};
    for (size_t i = 0; i < count; i++) {
        memcpy(whole.bytes + whole.size, parts[i].bytes, parts[i].size);
        whole.size += parts[i].size;
        free(parts[i].bytes);
    }
    return whole;
}

blob copy_of(blob whole) {
    return raw(whole.bytes, whole.size);
}

blob varint(uint64_t value) {
    unsigned char digits[10];
    size_t count = 0;
    for (; value >= 128; value /= 128)
        digits[count++] = (unsigned char)(128 + value % 128);
    digits[count++] = (unsigned char)value;
    return raw(digits, count);
}

blob number_field(unsigned field, uint64_t value) {
    return JOIN(varint(field * 8), varint(value));
}

blob bytes_field(unsigned field, blob content) {
    return JOIN(varint(field * 8 + 2), varint(content.size), content);
}

blob text_field(unsigned field, const char *text) {
    return bytes_field(field, raw(text, strlen(text)));
}

blob dims(const uint64_t *lengths, size_t rank) {
    blob fields = NOTHING;
    for (size_t axis = 0; axis < rank; axis++)
        fields = JOIN(fields, number_field(1, lengths[axis]));
    return fields;
}

blob tensor(blob shape, const char *type, blob content) {
    return JOIN(shape, text_field(2, type), bytes_field(3, content));
}

blob dense(const char *name, blob tensor_fields) {
    return bytes_field(1, JOIN(text_field(1, name), bytes_field(2, tensor_fields)));
}

blob map(const char *name, blob keys, blob values, blob statuses) {
    blob tensors = JOIN(bytes_field(1, keys), bytes_field(1, values), bytes_field(1, statuses));
    return bytes_field(1, JOIN(text_field(1, name), bytes_field(3, tensors)));
}

blob statuses_of(const int32_t *statuses, size_t count) {
    return tensor(DIMS(count), "int32", raw(statuses, count * sizeof *statuses));
}

blob trailer(blob summed) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < summed.size; i++) {
        crc ^= summed.bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    crc = ~crc;
    free(summed.bytes);
    return JOIN(LITERAL("crc_num\0\0\0\0\0\0"),
                VALUES(uint8_t, crc >> 24, crc >> 16 & 255, crc >> 8 & 255, crc & 255));
}

blob with_trailer(blob records) {
    blob end = trailer(copy_of(records));
    return JOIN(records, end);
}
