package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/tensorduct/tensorduct/internal/settings"
	controlpb "github.com/tensorduct/tensorduct/proto"
)

type topicReport struct {
	Name           string             `json:"name"`
	MessagesPerSec float64            `json:"messages_per_s"`
	Publishers     []publisherReport  `json:"publishers"`
	Subscribers    []subscriberReport `json:"subscribers"`
}

type publisherReport struct {
	PID         int32  `json:"pid"`
	Sent        uint64 `json:"sent"`
	CopiedBytes uint64 `json:"copied_bytes"`
	MemoryBytes uint64 `json:"memory_bytes"`
}

type subscriberReport struct {
	PID           int32  `json:"pid"`
	Depth         uint32 `json:"depth"`
	WhenFull      string `json:"when_full"`
	Taken         uint64 `json:"taken"`
	Missed        uint64 `json:"missed"`
	Unread        uint64 `json:"unread"`
	BorrowedBytes uint64 `json:"borrowed_bytes"`
}

func newTopicReports(before, now sample) []topicReport {
	return reportEach(now.GetTopics(), func(t *controlpb.TopicStatus) topicReport {
		r := topicReport{Name: t.GetName()}
		r.Subscribers = reportEach(t.GetSubscribers(), func(s *controlpb.SubscriberStatus) subscriberReport {
			return newSubscriberReport(t, s)
		})
		r.Publishers = reportEach(t.GetPublishers(), func(p *controlpb.BackendStatus) publisherReport {
			c := p.GetCounters()
			return publisherReport{p.GetPid(), c.GetCalls(), c.GetCopiedBytes(), c.GetMemoryBytes()}
		})
		earlier := slices.IndexFunc(before.GetTopics(), func(other *controlpb.TopicStatus) bool { return other.GetName() == t.GetName() })
		if earlier >= 0 {
			r.MessagesPerSec = float64(gain(sentOn(before.GetTopics()[earlier]), sentOn(t))) / now.at.Sub(before.at).Seconds()
		}
		return r
	})
}

func sentOn(t *controlpb.TopicStatus) (messages uint64) {
	for _, p := range t.GetPublishers() {
		messages += p.GetCounters().GetCalls()
	}
	return messages
}

// publisherEnd returns the publisher's counters for a link, or nil.
func publisherEnd(t *controlpb.TopicStatus, linkID uint64) *controlpb.LinkCounters {
	for _, p := range t.GetPublishers() {
		for _, link := range p.GetCounters().GetLinks() {
			if link.GetLinkId() == linkID {
				return link
			}
		}
	}
	return nil
}

func newSubscriberReport(t *controlpb.TopicStatus, s *controlpb.SubscriberStatus) subscriberReport {
	c := s.GetCounters()
	r := subscriberReport{
		PID: s.GetPid(), Depth: s.GetSubscription().GetDepth(), WhenFull: "wait", Taken: c.GetCalls(), Missed: c.GetFailedCalls(), Unread: c.GetInFlight(),
	}
	if s.GetSubscription().GetDrops() {
		r.WhenFull = "drop"
	}
	for _, link := range c.GetLinks() {
		// A stopped subscriber counts nothing, so only its publisher knows of what has been sent to it since.
		far := publisherEnd(t, link.GetLinkId())
		r.Unread += gain(link.GetCalls(), far.GetCalls())
		r.BorrowedBytes += max(link.GetBorrowedBytes(), far.GetLentBytes())
	}
	return r
}

func (t topicReport) print(w io.Writer) {
	fmt.Fprintf(w, "\ntopic %s\n", t.Name)
	for _, p := range t.Publishers {
		fmt.Fprintf(w, "  publisher, pid %d: %d sent, %s held\n", p.PID, p.Sent, settings.FormatSize(p.MemoryBytes))
	}
	for _, s := range t.Subscribers {
		fmt.Fprintf(w, "  subscriber, pid %d: %d taken, %d missed, %d of %d unread, then %s; %s borrowed\n",
			s.PID, s.Taken, s.Missed, s.Unread, s.Depth, s.WhenFull, settings.FormatSize(s.BorrowedBytes))
	}
}

// printTopTopics writes a table with each topic, and under it each subscriber.
func printTopTopics(w io.Writer, topics []topicReport) {
	fmt.Fprintln(w, "\nTOPIC, SUBSCRIBER\tSENT/S\tUNREAD\tMISSED\tMEMORY")
	for _, t := range topics {
		var memory uint64
		for _, p := range t.Publishers {
			memory += p.MemoryBytes
		}
		fmt.Fprintf(w, "%s\t%s\t\t\t%s\n", t.Name, short(t.MessagesPerSec, 1000), short(float64(memory), 1024))
		for _, s := range t.Subscribers {
			fmt.Fprintf(w, " %d %s\t\t%d/%d\t%s\t%s\n", s.PID, s.WhenFull, s.Unread, s.Depth, short(float64(s.Missed), 1000), short(float64(s.BorrowedBytes), 1024))
		}
	}
}
