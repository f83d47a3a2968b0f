// Fields of JSON objects. A field that is missing reads as zero, false or empty.

#ifndef JSON_H
#define JSON_H

#include <cjson/cJSON.h>

#include "check.h"

static inline const cJSON *field(const cJSON *object, const char *key) {
	return cJSON_GetObjectItemCaseSensitive(object, key);
}

static inline double real_field(const cJSON *object, const char *key) {
	return cJSON_IsNumber(field(object, key)) ? field(object, key)->valuedouble : 0;
}

static inline int64_t integer_field(const cJSON *object, const char *key) { return (int64_t)real_field(object, key); }

static inline bool flag_field(const cJSON *object, const char *key) { return cJSON_IsTrue(field(object, key)); }

static inline const char *text_field(const cJSON *object, const char *key) {
	return cJSON_IsString(field(object, key)) ? field(object, key)->valuestring : "";
}

// Visits the items of a field that is a list.
#define EACH_ITEM(item, object, key)                                                                                   \
	for (const cJSON *item = cJSON_GetArrayItem(field(object, key), 0); item != NULL; item = item->next)

// Each parse resets a global of cJSON's, so threads take turns.
static inline cJSON *parse_json(const void *text, size_t size) {
	static pthread_mutex_t parsing = PTHREAD_MUTEX_INITIALIZER;
	pthread_mutex_lock(&parsing);
	cJSON *value = cJSON_ParseWithLength(text, size);
	pthread_mutex_unlock(&parsing);
	CHECK(value != NULL);
	return value;
}

#endif
