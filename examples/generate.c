//===- generate.c - Streams tokens from a saved generator -----------------===//
//
// Part of Monograph, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Continues a prompt of token ids with a decoder that `generate.save` wrote,
// and prints each new id while the one launch is still running.
//
//   cc generate.c $(pkg-config --cflags --libs monograph) -pthread -o generate
//   ./generate gpt2.mgx max_new_tokens=32 temperature=0.8 464 3139 286
//
//===----------------------------------------------------------------------===//

#include <monograph-c/Runtime.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/// The inputs of @main: the prompt, the tokens, and then the settings.
enum { PROMPT, TOKENS, SETTINGS, INPUTS = SETTINGS + 6 };
static const char *const settingNames[INPUTS - SETTINGS] = {
    "max_new_tokens", "temperature", "top_k",
    "top_p",          "min_p",       "repetition_penalty"};

typedef union Setting {
  int64_t integer;
  float real;
} Setting;

static atomic_bool hasEnded;

static void require(bool condition, const char *message) {
  if (condition)
    return;
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void check(MgStatus status) { require(status == MG_OK, mgLastError()); }

static double parse(const char *text) {
  char *end;
  double number = strtod(text, &end);
  require(end != text && !*end, "expected a token id, or <setting>=<number>");
  return number;
}

static void set(DLTensor *input, double number) {
  Setting *setting = input->data;
  if (input->dtype.code == kDLInt)
    setting->integer = (int64_t)number;
  else
    setting->real = (float)number;
}

/// Takes an argument such as top_k=40, or returns false.
static bool readSetting(DLTensor *inputs, const char *argument) {
  for (int i = SETTINGS; i < INPUTS; ++i) {
    const char *name = settingNames[i - SETTINGS];
    size_t length = strlen(name);
    if (strncmp(argument, name, length) == 0 && argument[length] == '=') {
      set(&inputs[i], parse(argument + length + 1));
      return true;
    }
  }
  return false;
}

/// Gives a tensor memory on the device, with `count` integers in it.
static MgBuffer *upload(MgDevice *device, DLTensor *tensor,
                        const int64_t *values, size_t count) {
  MgPool *pool;
  MgBuffer *buffer;
  check(mgPoolGetDefault(device, &pool));
  check(mgBufferAllocate(pool, count * sizeof *values, NULL, &buffer));
  mgPoolRelease(pool);
  tensor->data = mgBufferData(buffer);
  check(
      mgDeviceCopy(device, tensor->data, values, count * sizeof *values, NULL));
  check(mgStreamSynchronize(device, NULL));
  return buffer;
}

typedef struct Launch {
  MgCall call;
  MgStream stream;
} Launch;

/// On the CPU a launch returns only when it is done, so it gets a thread.
static void *run(void *argument) {
  Launch *launch = argument;
  check(mgLaunch(&launch->call, launch->stream));
  check(mgInstanceCheck(launch->call.instance));
  hasEnded = true;
  return NULL;
}

/// Prints each token from `place` on as soon as it is no longer negative.
static void watch(MgDevice *device, const DLTensor *tokens, int64_t place) {
  MgStream stream;
  check(mgStreamCreate(device, &stream));
  while (place < tokens->shape[1]) {
    bool isLastLook = hasEnded;
    int64_t token;
    check(mgDeviceCopy(device, &token, (int64_t *)tokens->data + place,
                       sizeof token, stream));
    check(mgStreamSynchronize(device, stream));
    if (token >= 0) {
      printf("%lld\n", (long long)token);
      fflush(stdout);
      ++place;
    } else if (isLastLook) {
      break;
    } else {
      nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    }
  }
  mgStreamRelease(device, stream);
}

int main(int argc, char **argv) {
  require(argc > 2, "usage: generate <file.mgx> [<setting>=<n>]... <id>...");
  MgArtifact *artifact;
  MgProgram *program;
  MgInstance *instance;
  MgSignature signature;
  size_t entry;
  check(mgArtifactOpen(argv[1], &artifact));
  check(mgArtifactFindEntry(artifact, "main", &entry));
  check(mgProgramLoad(artifact, NULL, &program));
  check(mgProgramSignature(program, entry, &signature));
  require(signature.inputCount == INPUTS, "this is not a saved generator");
  check(mgInstanceCreate(program, NULL, 0, &instance));
  MgDevice *device = mgProgramDevice(program);

  // A setting is read from the host's memory, and -1 stands for its default.
  DLTensor inputs[INPUTS], length = signature.results[0];
  Setting settings[INPUTS - SETTINGS];
  memcpy(inputs, signature.inputs, sizeof inputs);
  for (int i = SETTINGS; i < INPUTS; ++i) {
    inputs[i].data = &settings[i - SETTINGS];
    inputs[i].device = (DLDevice){kDLCPU, 0};
    set(&inputs[i], -1);
  }

  size_t room = inputs[TOKENS].shape[0] * inputs[TOKENS].shape[1];
  int64_t *ids = malloc((room + argc) * sizeof *ids), count = 0;
  require(ids, "out of memory");
  for (int i = 2; i < argc; ++i)
    if (!readSetting(inputs, argv[i]))
      ids[count++] = (int64_t)parse(argv[i]);
  require(count > 0, "the prompt needs at least one token id");
  inputs[PROMPT].shape = &count;
  MgBuffer *prompt = upload(device, &inputs[PROMPT], ids, count);
  memset(ids, -1, room * sizeof *ids);
  MgBuffer *tokens = upload(device, &inputs[TOKENS], ids, room);
  MgBuffer *result = upload(device, &length, ids, 1);
  free(ids);

  Launch launch = {{instance, entry, inputs, INPUTS, &length, 1}, NULL};
  pthread_t thread;
  check(mgStreamCreate(device, &launch.stream));
  require(!pthread_create(&thread, NULL, run, &launch), "there is no thread");
  watch(device, &inputs[TOKENS], count);
  pthread_join(thread, NULL);

  mgStreamRelease(device, launch.stream);
  mgBufferRelease(result);
  mgBufferRelease(tokens);
  mgBufferRelease(prompt);
  mgInstanceRelease(instance);
  mgProgramRelease(program);
  mgArtifactRelease(artifact);
  return 0;
}
