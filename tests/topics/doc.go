// Package topics tests publishers and subscribers, each against a peer in a process of its own.
package topics
