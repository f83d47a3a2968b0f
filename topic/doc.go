// Package topic sends tensors from a publisher to any number of subscribers, in other processes on this host.
//
// [Publish] a topic, then for each message: make a [Draft], [Alloc] its tensors in shared memory and fill
// them, and [Draft.Send]. [Subscribe] to the topic, and range over [Subscriber.Messages]. Every subscriber
// reads the same memory, so no tensor is copied, and none can be written.
//
// Either side may start first, die or restart. A topic needs no declaration, and each message may have other tensors.
//
// [Draft] and [Message] are small handles, passed by value. Using one after its end is an error or does
// nothing. Every error has a gRPC status code, for status.Code to read.
package topic
