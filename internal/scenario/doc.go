// Package scenario holds tests alone. Each runs whole workers, in this process,
// against running brokers and stores, where the outcome depends on policy and
// adapter together.
package scenario
