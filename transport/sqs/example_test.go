package sqs_test

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/drover/drover/transport"
	"github.com/drover/drover/transport/sqs"
	"github.com/drover/drover/worker"
)

// Importing the package is enough for sqs:// URLs. A URL is checked without connecting.
func Example() {
	for _, url := range []string{"sqs://eu-west-1", "sqs://eu-west-1?endpoint=http://127.0.0.1:4566", "sqs://"} {
		_, err := transport.FromURL(url)
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// the SQS URL names no region; write sqs://REGION or sqs://REGION?endpoint=URL
}

func ExampleNew() {
	client := awssqs.New(awssqs.Options{
		Region:      "eu-west-1",
		Credentials: credentials.NewStaticCredentialsProvider("KEY", "SECRET", ""),
	})
	_, err := worker.New(
		worker.Config{Consumers: map[string]worker.Consumer{"payments": {Queue: "payments"}}},
		worker.WithBroker("payments", sqs.New(client)),
	)
	fmt.Println(err)
	// Output: <nil>
}
