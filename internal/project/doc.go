// Package project holds the tests of the repository as a whole: its imports,
// its docs, and a newcomer's first build.
package project
