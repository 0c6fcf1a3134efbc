#include "queue/inbox.h"

void sw_inbox_init(sw_inbox *inbox) {
    *inbox = (sw_inbox){.woken = false};
    pthread_mutex_init(&inbox->lock, NULL);
    pthread_cond_init(&inbox->has_news, NULL);
}

void sw_inbox_destroy(sw_inbox *inbox) {
    pthread_cond_destroy(&inbox->has_news);
    pthread_mutex_destroy(&inbox->lock);
}

void sw_inbox_deliver(sw_inbox *inbox, sw_request *request) {
    pthread_mutex_lock(&inbox->lock);
    sw_requests_push(&inbox->finished, request);
    pthread_cond_signal(&inbox->has_news);
    pthread_mutex_unlock(&inbox->lock);
}

void sw_inbox_wake(sw_inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    inbox->woken = true;
    pthread_cond_signal(&inbox->has_news);
    pthread_mutex_unlock(&inbox->lock);
}

sw_requests sw_inbox_collect(sw_inbox *inbox) {
    pthread_mutex_lock(&inbox->lock);
    while (!inbox->finished.first && !inbox->woken)
        pthread_cond_wait(&inbox->has_news, &inbox->lock);
    sw_requests finished = inbox->finished;
    inbox->finished = (sw_requests){0};
    inbox->woken = false;
    pthread_mutex_unlock(&inbox->lock);
    return finished;
}
