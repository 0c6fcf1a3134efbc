#include "queue/lineup.h"

static void join(sw_line *line, sw_token *token) {
    token->next = NULL;
    if (line->first)
        line->last->next = token;
    else
        line->first = token;
    line->last = token;
}

static void leave(sw_line *line, sw_token *token) {
    sw_token *ahead = NULL;
    sw_token **link = &line->first;
    while (*link != token) {
        ahead = *link;
        link = &ahead->next;
    }
    *link = token->next;
    if (line->last == token)
        line->last = ahead;
}

static sw_line *line_of(sw_lineup *lineup, const sw_token *token) {
    return token->waiters ? &lineup->awaited : &lineup->background;
}

void sw_lineup_add(sw_lineup *lineup, sw_token *token) {
    join(line_of(lineup, token), token);
}

void sw_lineup_remove(sw_lineup *lineup, sw_token *token) {
    if (token == lineup->current)
        lineup->current = NULL;
    else
        leave(line_of(lineup, token), token);
}

void sw_lineup_promote(sw_lineup *lineup, sw_token *token) {
    if (token == lineup->current)
        return;
    leave(&lineup->background, token);
    join(&lineup->awaited, token);
}

static void start_turn(sw_lineup *lineup) {
    if (lineup->current)
        sw_lineup_add(lineup, lineup->current);
    bool background_is_due = lineup->awaited_went_last && lineup->background.first;
    lineup->awaited_went_last = lineup->awaited.first && !background_is_due;
    sw_line *line = lineup->awaited_went_last ? &lineup->awaited : &lineup->background;
    lineup->current = line->first;
    if (lineup->current)
        leave(line, lineup->current);
    lineup->turn_left = lineup->turn_length;
}

sw_token *sw_lineup_next(sw_lineup *lineup) {
    if (!lineup->current || lineup->turn_left == 0)
        start_turn(lineup);
    lineup->turn_left--;
    return lineup->current;
}
