// What a publisher and a subscriber have in common: a start that may fail, waiting, and closing.

#include "topic.h"

static void on_start_limit(tdi_timer *timer) {
	tdi_member *member = TDI_OWNER(timer, tdi_member, start_limit);
	const tdi_failure *obstacle = &member->session->obstacle;
	double seconds = (double)member->endpoint.wait_limit_ns / TDI_SECOND;
	if (obstacle->code != TD_OK) {
		tdi_fail(TD_UNAVAILABLE, "gave up after %g s: %s", seconds, obstacle->text);
	} else {
		tdi_fail(TD_UNAVAILABLE, "gave up after %g s: %s has not answered about topic '%s'", seconds, member->absentee,
		         member->topic);
	}
	tdi_member_refuse(member, TD_UNAVAILABLE);
}

td_status tdi_member_init(tdi_member *member, const char *topic, const tdi_role *role, const td_options *options,
                          const tdi_session *session) {
	td_status status = tdi_check_name("topic", topic);
	if (status != TD_OK) {
		return status;
	}
	member->topic = tdi_duplicate_string(topic);
	member->session = session;
	member->start_limit.fire = on_start_limit;
	tdi_event_init(&member->changed);
	td_options chosen = options != NULL ? *options : td_default_options();
	return tdi_endpoint_init(&member->endpoint, role, &chosen);
}

td_status tdi_member_open(tdi_member *member) {
	td_status status = tdi_endpoint_open(&member->endpoint);
	if (status == TD_OK) {
		member->started = false;
		member->absentee = "the daemon";
		tdi_failure_clear(&member->failure);
		tdi_timer_by(&member->start_limit, tdi_after(tdi_now(), member->endpoint.wait_limit_ns));
	}
	return status;
}

void tdi_member_close(tdi_member *member) {
	tdi_timer_stop(&member->start_limit);
	tdi_member_notify(member);
	tdi_endpoint_close(&member->endpoint, TD_UNAVAILABLE, "it has left the topic");
}

void tdi_member_destroy(tdi_member *member) {
	tdi_failure_clear(&member->failure);
	tdi_endpoint_destroy(&member->endpoint);
	free(member->topic);
}

td_status tdi_member_check(const tdi_member *member) {
	return member->closed ? tdi_fail(TD_FAILED_PRECONDITION, "topic '%s' is closed at this end", member->topic) : TD_OK;
}

void tdi_member_notify(tdi_member *member) {
	member->has_news = true;
	tdi_event_signal(&member->changed);
}

td_status tdi_member_watch(tdi_member *member, td_poller *poller, uint64_t tag, bool ready) {
	const tdi_watch *last = &member->changed.watch;
	bool uncollected = last->poller != NULL && last->endpoint == NULL;
	td_status status = tdi_watch_start(poller, &member->endpoint, &member->changed, tag);
	if (status == TD_OK && (ready || uncollected || member->has_news || member->closed)) {
		member->has_news = false;
		tdi_event_signal(&member->changed);
	}
	return status;
}

void tdi_member_start(tdi_member *member) {
	if (!member->started) {
		member->started = true;
		tdi_timer_stop(&member->start_limit);
		tdi_member_notify(member);
	}
}

void tdi_member_refuse(tdi_member *member, td_status code) {
	if (!member->started) {
		tdi_failure_set(&member->failure, code, "%s", td_last_error());
		tdi_member_notify(member);
	}
}

void tdi_member_review_session(tdi_member *member) {
	if (tdi_session_refused(member->session)) {
		tdi_member_refuse(member, tdi_failure_raise(&member->session->obstacle));
	}
}

td_status tdi_member_await_start(tdi_member *member, int64_t until) {
	td_status status = tdi_member_check(member);
	while (status == TD_OK && !member->started) {
		status = member->failure.code != TD_OK
		             ? tdi_failure_raise(&member->failure)
		             : tdi_wait(&member->endpoint, &member->changed, (tdi_wait_plan){.until = until});
		if (status == TD_OK) {
			status = tdi_member_check(member);
		}
	}
	return status;
}

td_status tdi_member_admit(const tdi_member *member, const tdi_link *link) {
	if (!tdi_link_has(link, TDI_FEATURE_TOPIC)) {
		return tdi_fail(TD_FAILED_PRECONDITION, "'%s' is a topic, and not a model", member->topic);
	}
	return TD_OK;
}

bool tdi_is_among(uint64_t id, const uint64_t *ids, size_t count) {
	while (count > 0 && ids[count - 1] != id) {
		count--;
	}
	return count > 0;
}
