/* shop.Server.serve: a native function to trigger on, which calls back into Java. */
#include <jni.h>

JNIEXPORT jobject JNICALL Java_shop_Server_serve(JNIEnv *env, jclass server, jstring request)
{
    const char *signature = "(Ljava/lang/String;)Ljava/lang/String;";
    jmethodID handle = (*env)->GetStaticMethodID(env, server, "handle", signature);
    jobject answer = (*env)->CallStaticObjectMethod(env, server, handle, request);

    return (*env)->ExceptionCheck(env) ? NULL : answer;
}
